//! Compares two texts line by line.

/// After a timeout it gives a coarser diff, so that a huge text cannot stall it.
pub fn line_diff<'a>(old: &'a str, new: &'a str) -> similar::TextDiff<'a, 'a, 'a, str> {
    similar::TextDiff::configure().timeout(std::time::Duration::from_millis(300)).diff_lines(old, new)
}
