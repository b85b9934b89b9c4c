//! Errors of kube, in one line.

/// One line on why a request failed.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) if !status.message.is_empty() => status.message.clone(),
        kube::Error::Service(inner) => causes(inner.as_ref()),
        _ => causes(error),
    }
}

/// kube's errors often repeat their source, and a parser's may quote the file, secrets and all.
pub(super) fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |error| error.source()) {
        let whole = cause.to_string();
        let line = whole.lines().next().unwrap_or_default();
        if !text.contains(line) {
            text = if text.is_empty() {
                line.to_owned()
            } else {
                format!("{text}: {line}")
            };
        }
    }
    text
}
