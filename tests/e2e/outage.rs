pub fn tests() -> Vec<crate::support::Test> {
    vec![]
}
