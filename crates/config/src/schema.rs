//! A compiled JSON Schema. No reference in it is ever fetched.

use jsonschema::{PatternOptions, ValidationOptions, Validator};
use serde_json::Value;

const MAX_PROBLEMS: usize = 5;
const PROBLEM_CHARS: usize = 300;

pub struct Schema(Validator);

impl Schema {
    /// For a client's schema. The error completes a sentence that begins with the schema's name.
    pub fn parse(text: &str) -> Result<Self, String> {
        let schema: Value = serde_json::from_str(text).map_err(|error| format!("is not JSON: {error}"))?;
        // A client's pattern must not take more than linear time.
        Self::build(jsonschema::options().with_pattern_options(PatternOptions::regex()), &schema)
    }

    /// For a schema from the operator or from one of their servers, whose patterns may look ahead.
    pub fn trusted(schema: &Value) -> Result<Self, String> {
        Self::build(jsonschema::options(), schema)
    }

    fn build(options: ValidationOptions<'_>, schema: &Value) -> Result<Self, String> {
        options
            .offline()
            .build(schema)
            .map(Self)
            .map_err(|error| format!("is not a valid JSON Schema: {error}"))
    }

    /// Lists the first few ways in which `value` misses the schema.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let problems = self.0.iter_errors(value).take(MAX_PROBLEMS).map(|error| {
            let place = error.instance_path().as_str();
            let place = if place.is_empty() { "the top level" } else { place };
            format!("at {place:.PROBLEM_CHARS$}: {:.PROBLEM_CHARS$}", error.masked().to_string())
        });
        let problems: Vec<String> = problems.collect();
        if problems.is_empty() { Ok(()) } else { Err(problems.join("; ")) }
    }
}
