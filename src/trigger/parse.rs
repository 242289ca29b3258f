//! Numbers, booleans, durations and choices in trigger keys.

use std::time::Duration;

use super::Value;
use crate::base::{Result, text};

pub(crate) fn number(value: &Value) -> Result<f64> {
    let number = value.text().parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or_else(|| value.invalid("is not a number; write one like 5 or 0.5"))
}

pub(crate) fn target(value: &Value) -> Result<f64> {
    target_in(value.text())
        .ok_or_else(|| value.invalid("is not a number above 0; write one like 5 or 0.5"))
}

pub(crate) fn target_in(text: &str) -> Option<f64> {
    text.parse().ok().filter(|target: &f64| target.is_finite() && *target > 0.0)
}

pub(crate) fn boolean(value: &Value) -> Result<bool> {
    text::boolean(value.text()).ok_or_else(|| value.invalid("is neither true nor false"))
}

pub(crate) fn duration(value: &Value) -> Result<Duration> {
    value.parse(text::duration)
}

/// One of `choices`, in any letter case. `text` is the value, or one item of it.
pub(crate) fn choice<T: Copy>(value: &Value, text: &str, choices: &[(&str, T)]) -> Result<T> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    chosen.map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        value.invalid(format_args!("is unknown; use {}", names.join(", ")))
    })
}
