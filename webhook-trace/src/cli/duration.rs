//! Durations as kubectl users write them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

pub(super) fn parse(text: &str) -> Result<Duration, String> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let duration = text
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    duration
        .and_then(Duration::try_from)
        .map_err(|_| "expected a duration such as 90s, 15m or 1h30m".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_units_and_refuses_to_guess_one() {
        for (text, millis) in [
            ("0", 0),
            ("90s", 90_000),
            ("1h30m", 5_400_000),
            ("1.5s", 1_500),
            ("250ms", 250),
            ("2d", 172_800_000),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["15", "", "-5m", "soon", "1 month"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
