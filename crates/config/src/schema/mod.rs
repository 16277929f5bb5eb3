//! A compiled JSON Schema. No reference in it is ever fetched.

mod cost;
#[cfg(test)]
mod tests;

use jsonschema::{PatternOptions, ValidationOptions, Validator};
use serde_json::Value;

const MAX_PROBLEMS: usize = 5;
const PROBLEM_CHARS: usize = 300;

/// What the patterns of a client's schema may take once they are compiled.
const PATTERN_BYTES: usize = 2 * 1024 * 1024;

pub struct Schema {
    validator: Validator,
    /// Kept if it is a client's, to work out the cost of each check.
    untrusted: Option<Value>,
}

impl Schema {
    /// For a client's schema. The error completes a sentence that begins with the schema's name.
    pub fn parse(text: &str) -> Result<Self, String> {
        let schema: Value = serde_json::from_str(text).map_err(|error| format!("is not JSON: {error}"))?;
        let share = PATTERN_BYTES / cost::survey(&schema)?.max(1);
        // This engine takes linear time.
        let patterns = PatternOptions::regex().size_limit(share).dfa_size_limit(share);
        let built = Self::build(jsonschema::options().with_pattern_options(patterns), &schema)?;
        Ok(Self { untrusted: Some(schema), ..built })
    }

    /// For a schema from the operator or from one of their servers, whose patterns may look ahead.
    pub fn trusted(schema: &Value) -> Result<Self, String> {
        Self::build(jsonschema::options(), schema)
    }

    fn build(options: ValidationOptions<'_>, schema: &Value) -> Result<Self, String> {
        options
            .offline()
            .build(schema)
            .map(|validator| Self { validator, untrusted: None })
            .map_err(|error| format!("is not a valid JSON Schema: {error}"))
    }

    /// Lists the first few ways in which `value` misses the schema.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        if self.untrusted.as_ref().is_some_and(|schema| !cost::is_affordable(schema, value)) {
            return Err("it is too large or too deep to be checked against this schema".into());
        }
        if self.validator.is_valid(value) {
            return Ok(());
        }
        let problems = self.validator.iter_errors(value).take(MAX_PROBLEMS).map(|error| {
            let place = error.instance_path().as_str();
            let place = if place.is_empty() { "the top level" } else { place };
            format!("at {place:.PROBLEM_CHARS$}: {:.PROBLEM_CHARS$}", error.masked().to_string())
        });
        Err(problems.collect::<Vec<_>>().join("; "))
    }
}
