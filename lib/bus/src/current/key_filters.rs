//! Chooses objects by the keys of their topics: `<group>.<kind>.<namespace>.<name>`, with `*` for any token.

use wakeline_schemas::Subject;

#[derive(Clone, Debug)]
pub struct KeyFilters(Vec<String>);

impl KeyFilters {
    pub fn new(filters: impl IntoIterator<Item = String>) -> Self {
        Self(Subject::without_overlap(filters))
    }

    /// The reverse of [`Self::subjects`]. `None` if there are none.
    pub fn of_subjects(filters: &[String]) -> Option<Self> {
        let keys = filters.iter().map(|filter| filter.split('.').skip(2).take(4).collect::<Vec<_>>().join("."));
        (!filters.is_empty()).then(|| Self::new(keys))
    }

    pub fn all() -> Self {
        Self(vec!["*.*.*.*".to_owned()])
    }

    /// The filters of these objects' events.
    pub fn subjects(&self, cluster: &str) -> Vec<String> {
        self.0.iter().map(|filter| format!("k8s.{cluster}.{filter}.*")).collect()
    }

    pub(super) fn matches(&self, key: &str) -> bool {
        self.0.iter().any(|filter| Subject::covers(filter, key))
    }

    /// Whether a key from `first` to `last`, which are of one kind, can match.
    pub(super) fn may_match_between(&self, first: &str, last: &str) -> bool {
        self.0.iter().any(|filter| {
            let is_of_the_kind = filter.split('.').zip(first.split('.')).take(2).all(|(a, b)| a == "*" || a == b);
            let prefix = filter.split('*').next().unwrap_or_default();
            is_of_the_kind && last >= prefix && (first <= prefix || first.starts_with(prefix))
        })
    }
}
