//! Tools' and answers' schemas, as providers get them.

use std::borrow::Cow;

use super::*;
use crate::schema::{closed, for_tool, is_strict};

/// The adapted schema. Both of its forms must be ones that the scripted model takes.
fn adapted(schema: Value) -> Value {
    let [usual, plain] = [false, true].map(|plain| for_tool(&schema, plain).into_owned());
    for form in [&usual, &plain] {
        assert_eq!(rewake_scripted_model::check_schema(form), Ok(()), "{form}");
        assert!(matches!(for_tool(form, false), Cow::Borrowed(_)), "{form}");
    }
    usual
}

#[test]
fn a_sound_schema_is_not_copied() {
    let schema = json!({"type": "object", "required": ["items"], "additionalProperties": false, "properties": {
        "items": {"type": "array", "items": {"type": "string"}, "default": {"type": "array"}},
        "anyOf": {"anyOf": [{"type": "null"}, {"required": ["a"]}]},
    }});
    assert!(matches!(for_tool(&schema, false), Cow::Borrowed(_)));
}

#[test]
fn types_get_the_keywords_that_providers_insist_on() {
    let empty = json!({"type": "object", "properties": {}});
    for root in [
        json!({}),
        json!(true),
        json!({"type": "object"}),
        json!({"type": ["object"], "not": {}, "enum": []}),
    ] {
        assert_eq!(adapted(root), empty);
    }
    let schema = json!({"required": ["a", "gone"], "properties": {
        "a": {"type": ["array", "null"]},
        "b": {"items": [{"type": "object"}]},
        "c": true,
        "d": {"enum": ["x"], "required": true},
    }});
    let expected = json!({"type": "object", "required": ["a"], "properties": {
        "a": {"type": ["array", "null"], "items": {}},
        "b": {"type": "array", "items": {"anyOf": [empty]}},
        "c": {},
        "d": {"type": "string", "enum": ["x"]},
    }});
    assert_eq!(adapted(schema), expected);
}

#[test]
fn the_branches_of_a_root_become_one_object() {
    let kind = |name: &str| json!({"type": "string", "const": name});
    let branch =
        |name: &str| json!({"properties": {"kind": kind(name), name: {}}, "required": ["kind", name]});
    for (keyword, required) in
        [("anyOf", json!(["kind"])), ("oneOf", json!(["kind"])), ("allOf", json!(["a", "b", "kind"]))]
    {
        let schema =
            adapted(json!({keyword: [branch("a"), {"$ref": "#/$defs/b"}], "$defs": {"b": branch("b")}}));
        assert_eq!(
            schema["properties"],
            json!({"kind": {"anyOf": [kind("a"), kind("b")]}, "a": {}, "b": {}})
        );
        assert_eq!(schema["required"], required);
        assert_eq!(schema["description"].to_string().contains("one of"), keyword != "allOf");
    }
}

#[test]
fn references_still_resolve_and_loops_end() {
    let shared = json!({"$ref": "#/anyOf/0/properties/a"});
    let schema = adapted(
        json!({"anyOf": [{"properties": {"a": {"type": "integer"}}}, {"properties": {"b": shared}}]}),
    );
    let reference = schema["properties"]["b"]["$ref"].as_str().unwrap();
    assert_eq!(schema.pointer(&reference[1..]), Some(&json!({"type": "integer"})));

    let again = json!({"$ref": "#"});
    let endless = json!({"allOf": [again, again], "properties": {"a": again, "b": again, "c": again}});
    assert_eq!(adapted(endless.clone())["properties"], endless["properties"]);
}

#[test]
fn a_plain_schema_tells_in_words_what_it_lost() {
    let schema = json!({"type": "object", "$schema": "x", "$defs": {"n": {"type": ["null", "integer"], "minimum": 1}},
        "properties": {"n": {"$ref": "#/$defs/n"}}});
    let expected = json!({"type": "object", "properties": {"n": {"type": "integer", "description": r#"{"minimum":1}"#}}});
    assert_eq!(*for_tool(&schema, true), expected);
}

#[test]
fn a_providers_mode_never_rules_out_an_answer_that_is_asked_for() {
    let holding = |inner| json!({"type": "object", "properties": {"a": inner}, "required": ["a"], "additionalProperties": false});
    let exact = holding(json!({"type": "string"}));
    assert!(is_strict(&exact) && closed(&exact) == Some(exact));
    for open in [
        json!({}),
        json!({"type": "object"}),
        json!({"type": "object", "properties": {}, "additionalProperties": true}),
    ] {
        let schema = holding(open);
        assert!(!is_strict(&schema) && closed(&schema).is_none(), "{schema}");
    }
}
