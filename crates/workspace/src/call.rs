//! The tools as a model is told of them, and their arguments.

use std::num::NonZeroUsize;

use serde::Deserialize;

use crate::error::ToolError;

pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    /// JSON Schema.
    pub input_schema: &'static str,
    /// It changes nothing, so it is safe to run again.
    pub is_read_only: bool,
}

pub const TOOLS: [Tool; 6] = [
    Tool {
        name: "shell",
        description: "Runs a shell command in the workspace folder, with no input, and returns its output and \
                      any exit code but 0. Each call is a new shell, and what it leaves in the background is \
                      stopped. Long output loses its middle. It may have no network, and may be unable to \
                      write outside the workspace.",
        input_schema: r#"{"type":"object","additionalProperties":false,"required":["command"],"properties":{
            "command":{"type":"string"}}}"#,
        is_read_only: false,
    },
    Tool {
        name: "read_file",
        description: "Returns a text file of the workspace. A long one comes in parts: the result says where to go on.",
        input_schema: r#"{"type":"object","additionalProperties":false,"required":["path"],"properties":{
            "path":{"type":"string","description":"Relative to the workspace."},
            "offset":{"type":"integer","minimum":1,"description":"The first line to return, from 1."},
            "limit":{"type":"integer","minimum":1,"description":"At most this many lines."}}}"#,
        is_read_only: true,
    },
    Tool {
        name: "write_file",
        description: "Creates a file in the workspace, with any folders that it needs, or replaces all of one.",
        input_schema: r#"{"type":"object","additionalProperties":false,"required":["path","content"],"properties":{
            "path":{"type":"string","description":"Relative to the workspace."},
            "content":{"type":"string"}}}"#,
        is_read_only: false,
    },
    Tool {
        name: "edit_file",
        description: "Replaces a piece of text in a file of the workspace. The file keeps its line endings.",
        input_schema: r#"{"type":"object","additionalProperties":false,
            "required":["path","old_text","new_text"],"properties":{
            "path":{"type":"string","description":"Relative to the workspace."},
            "old_text":{"type":"string","description":"Exactly as in the file, where it must occur once."},
            "new_text":{"type":"string"},
            "replace_all":{"type":"boolean","description":"Replace every occurrence."}}}"#,
        is_read_only: false,
    },
    Tool {
        name: "list_files",
        description: "Lists the files under a folder of the workspace, except those that Git ignores.",
        input_schema: r#"{"type":"object","additionalProperties":false,"properties":{
            "path":{"type":"string","description":"Relative to the workspace. All of it by default."},
            "glob":{"type":"string","description":"Only files that match, such as *.py or src/**/*.rs."}}}"#,
        is_read_only: true,
    },
    Tool {
        name: "search_files",
        description: "Finds lines in the workspace's text files, except those that Git ignores, as PATH:LINE:TEXT.",
        input_schema: r#"{"type":"object","additionalProperties":false,"required":["pattern"],"properties":{
            "pattern":{"type":"string","description":"A regular expression. Begin with (?i) to ignore case."},
            "path":{"type":"string","description":"A file or folder. The whole workspace by default."},
            "glob":{"type":"string","description":"Only files that match, such as *.py or src/**/*.rs."}}}"#,
        is_read_only: true,
    },
];

/// Unknown and repeated arguments are refused, so whoever is shown these fields has seen the whole call.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Call {
    Shell { command: String },
    ReadFile { path: String, offset: Option<NonZeroUsize>, limit: Option<NonZeroUsize> },
    WriteFile { path: String, content: String },
    EditFile { path: String, old_text: String, new_text: String, replace_all: Option<bool> },
    ListFiles { path: Option<String>, glob: Option<String> },
    SearchFiles { pattern: String, path: Option<String>, glob: Option<String> },
}

impl Tool {
    pub fn named(name: &str) -> Option<&'static Self> {
        TOOLS.iter().find(|tool| tool.name == name)
    }
}

impl Call {
    pub fn parse(tool: &str, arguments: &str) -> Result<Self, ToolError> {
        let tool = Tool::named(tool).ok_or_else(|| ToolError::UnknownTool(tool.into()))?;
        let arguments = if arguments.trim().is_empty() { "{}" } else { arguments };
        let call = serde_json::from_str(&format!("{{\"{}\":{arguments}}}", tool.name));
        call.map_err(|error| ToolError::Arguments(error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, Value, json};

    use super::*;

    #[test]
    fn each_schema_describes_what_is_parsed() {
        for tool in &TOOLS {
            let schema: Value = serde_json::from_str(tool.input_schema).unwrap();
            let example = |property: &Value| match property["type"].as_str().unwrap() {
                "string" => json!("x"),
                "integer" => json!(1),
                _ => json!(true),
            };
            let properties = schema["properties"].as_object().unwrap();
            let all: Map<_, _> = properties.iter().map(|(name, it)| (name.clone(), example(it))).collect();
            for name in all.keys() {
                let mut others = all.clone();
                others.remove(name);
                let is_required = schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
                assert_eq!(
                    Call::parse(tool.name, &json!(others).to_string()).is_err(),
                    is_required,
                    "{name}"
                );
            }
            Call::parse(tool.name, &json!(all).to_string()).unwrap();
        }
    }

    #[test]
    fn no_argument_goes_unseen() {
        for arguments in [
            r#"{"command":"a","command":"b"}"#,
            r#"{"command":"a","user":"root"}"#,
            r#"{"command":"a"},"shell":{"command":"b"}"#,
        ] {
            assert!(Call::parse("shell", arguments).is_err(), "{arguments}");
        }
    }
}
