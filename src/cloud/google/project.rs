//! Project IDs. What passes here is safe to put into a URL or a filter.

use std::sync::Arc;

/// Checks a project ID, and lower-cases it. Domain-scoped IDs such as `example.com:shop` are valid
/// too.
pub(crate) fn check_project(project: &str) -> Result<Arc<str>, &'static str> {
    if !project.is_empty() && project.bytes().all(|b| b.is_ascii_digit()) {
        return Err(
            "is a number; give the project's ID, which is what Monitoring labels its series with",
        );
    }
    let allowed = |b: u8| b.is_ascii_alphanumeric() || b"-.:".contains(&b);
    if project.len() <= 100
        && project.starts_with(|c: char| c.is_ascii_alphabetic())
        && project.bytes().all(allowed)
    {
        return Ok(project.to_ascii_lowercase().into());
    }
    Err("is not a project ID; use letters, digits and '-', starting with a letter")
}
