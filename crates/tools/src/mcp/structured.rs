//! Tells whether a result's `structuredContent` says anything that its content does not.

use serde_json::Value;

use super::{
    json::{is_not_finite, leading_value},
    python::leading_literal,
};

pub fn is_repeated(structured: &Value, blocks: &[Value]) -> bool {
    // The field must be an object, so servers wrap other values, as in {"result": 5}.
    let wrapped = structured.as_object().filter(|fields| fields.len() == 1).and_then(|it| it.values().next());
    let said: Vec<_> = blocks.iter().map(readings).collect();
    [Some(structured), wrapped].into_iter().flatten().any(|value| {
        let mut rest = said.iter();
        // Python servers give each item of a list a block of its own.
        let says_each = |items: &Vec<Value>| {
            !items.is_empty() && items.iter().all(|item| rest.any(|readings| says(readings, item)))
        };
        said.iter().any(|readings| says(readings, value)) || value.as_array().is_some_and(says_each)
    })
}

fn says(readings: &[Value], value: &Value) -> bool {
    readings.iter().any(|reading| covers(reading, value))
}

/// The values that a block may stand for: itself, its text, and JSON or Python's literals in its text.
fn readings(block: &Value) -> Vec<Value> {
    let Some(text) = block["text"].as_str().or(block["resource"]["text"].as_str()).or(block.as_str()) else {
        return vec![block.clone()];
    };
    let whole = leading_value(text).filter(|(_, is_whole)| *is_whole);
    let starts = [text.find('{'), text.find('[')].into_iter().flatten().filter(|_| whole.is_none());
    let read = |text| leading_value(text).map(|(value, _)| value).or_else(|| leading_literal(text));
    let within: Vec<_> = starts.filter_map(|start| read(&text[start..])).collect();
    let parsed = whole.map(|(value, _)| value).into_iter().chain(within);
    parsed.chain([text.into(), block.clone()]).collect()
}

/// Whether `said` has all that `value` has. Serialisers differ on nulls, on `NaN` and on `1.0`.
fn covers(said: &Value, value: &Value) -> bool {
    match (said, value) {
        (Value::Object(said), Value::Object(fields)) => fields
            .iter()
            .all(|(key, value)| said.get(key).map_or(value.is_null(), |said| covers(said, value))),
        (Value::Array(said), Value::Array(items)) => {
            said.len() == items.len() && said.iter().zip(items).all(|(said, item)| covers(said, item))
        }
        (Value::Number(said), Value::Number(number)) if said.is_f64() || number.is_f64() => {
            said.as_f64() == number.as_f64()
        }
        (said, Value::Null) if is_not_finite(said) => true,
        _ => said == value,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_in(texts: &[&str], structured: &Value) -> bool {
        let blocks: Vec<_> = texts.iter().map(|text| json!({ "type": "text", "text": text })).collect();
        is_repeated(structured, &blocks)
    }

    #[test]
    fn the_same_data_in_another_form_is_a_repeat() {
        for (texts, structured) in [
            (&["{\n \"b\": 1.0, \"a\": \"\\u00e9\"\n}"][..], json!({ "a": "é", "b": 1, "c": null })),
            (&["Found it.", "Here:\n```json\n{\"a\": NaN, \"b\": 2}\n```"], json!({ "a": null, "b": 2 })),
            (
                &[r#"{'a': True, 'b': (None,), 'c': "it's None", 'd': '\'"\n\xa0'}"#],
                json!({ "a": true, "b": [null], "c": "it's None", "d": "'\"\n\u{a0}" }),
            ),
            (&["sunny"], json!({ "result": "sunny" })),
            (&["5"], json!({ "result": 5 })),
            (&["5"], json!({ "result": "5" })),
            (&["[1, 2]"], json!({ "result": [1, 2] })),
            (&["a", "{\"n\": 1}"], json!({ "result": ["a", { "n": 1 }] })),
            (&["a file"], json!({ "content": "a file" })),
            (&["a"], json!({ "content": [{ "type": "text", "text": "a" }] })),
        ] {
            assert!(is_in(texts, &structured), "{structured}");
        }
    }

    #[test]
    fn anything_more_is_not() {
        for (texts, structured) in [
            (&[][..], json!({ "result": [] })),
            (&["Found 1 order."], json!({ "orders": [{ "id": 7 }] })),
            (&["5 were tried"], json!({ "result": 5 })),
            (&["{\"a\": 1}"], json!({ "a": 1, "b": 2 })),
            (&["{'a': True}"], json!({ "a": false })),
            (&["{'a': 'b"], json!({ "a": "b" })),
            (&["a"], json!({ "result": ["a", "a"] })),
            (&["9007199254740993"], json!({ "result": 9_007_199_254_740_992_u64 })),
        ] {
            assert!(!is_in(texts, &structured), "{structured}");
        }
    }
}
