//! Where a consumer's program keeps its own records in the state bucket.

/// Among the budgets, which only the consumer's own program may write.
pub fn state_key(consumer: &str, record: &str) -> String {
    format!("budget.{consumer}._.{record}")
}

/// Where the runner keeps the state of each Function. The bridge reads it too, for its metrics.
pub fn runner_records_key(consumer: &str) -> String {
    state_key(consumer, "functions")
}
