//! Shortens backends' names so that they can still be told apart.

/// To at most `width` characters, which none of the others in `all` has.
pub fn shorten(name: &str, all: &[&str], width: usize) -> String {
    let bare = |name: &str| name.trim_end_matches(":443").chars().collect::<Vec<_>>();
    match bare(name) {
        _ if name.chars().count() <= width => name.to_owned(),
        short if short.len() <= width || width < 4 => short.into_iter().take(width).collect(),
        long => cut(
            &long,
            &all.iter().copied().map(bare).collect::<Vec<_>>(),
            width,
        ),
    }
}

/// Leaves out the middle, or else whatever the others have too.
fn cut(name: &[char], all: &[Vec<char>], width: usize) -> String {
    let others = || all.iter().filter(|other| *other != name);
    let ends = |head: usize| (&name[..head], &name[name.len() + 1 + head - width..]);
    let is_telling = |(head, tail): &(&[char], &[char])| {
        !others().any(|other| other.starts_with(head) && other.ends_with(tail))
    };
    let mut heads: Vec<_> = (0..width).collect();
    heads.sort_by_key(|head| head.abs_diff(width / 2));
    if let Some((head, tail)) = heads.into_iter().map(ends).find(is_telling) {
        return head.iter().chain(&['…']).chain(tail).collect();
    }
    let common = |other: &Vec<char>| name.iter().zip(other).take_while(|(a, b)| a == b).count();
    let differs = others().map(common).max().unwrap_or(0);
    let start = differs
        .saturating_sub(width / 2)
        .min(name.len() + 2 - width);
    let middle = &name[start..start + width - 2];
    ['…'].iter().chain(middle).chain(&['…']).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn names_that_differ_anywhere_stay_apart() {
        let names = [
            "kyverno/kyverno-svc:443",
            "linkerd/linkerd-policy-validator:443",
            "linkerd/linkerd-sp-validator:443",
            "opentelemetry-operator-system-a/opentelemetry-operator-webhook:443",
            "opentelemetry-operator-system-b/opentelemetry-operator-webhook:443",
            "opentelemetry-operator-system-b/opentelemetry-operator-webhook:9443",
        ];
        for width in 12..70 {
            let short = names.map(|name| shorten(name, &names, width));
            assert!(
                short.iter().all(|it| it.chars().count() <= width),
                "{short:?}"
            );
            assert_eq!(
                short.iter().collect::<HashSet<_>>().len(),
                names.len(),
                "{short:?}"
            );
        }
        assert_eq!(shorten(names[0], &names, 22), "kyverno/kyverno-svc");
    }
}
