use serde_json::{Map, Value, json};

use super::Schema;

/// `levels` definitions, each made from a reference to the next, and then `last`.
fn chain(levels: usize, link: impl Fn(Value) -> Value, last: Value) -> String {
    let reference = |level: usize| json!({ "$ref": format!("#/$defs/d{level}") });
    let mut definitions: Map<_, _> =
        (0..levels).map(|level| (format!("d{level}"), link(reference(level + 1)))).collect();
    definitions.insert(format!("d{levels}"), last);
    json!({ "$defs": definitions, "$ref": "#/$defs/d0" }).to_string()
}

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(1), |inner, _| json!([inner]))
}

#[test]
fn schemas_that_loop_multiply_or_hide_their_cost_are_refused() {
    let patterns =
        |count, pattern: &str| json!({ "allOf": vec![json!({ "pattern": pattern }); count] }).to_string();
    for (schema, expected) in [
        (r##"{"$ref": "#"}"##.into(), "loop or multiply"),
        (chain(30, |next| json!({ "allOf": [next, next] }), json!(false)), "loop or multiply"),
        (chain(1200, |next| json!({ "items": next }), json!(true)), "more than 256 different references"),
        (r#"{"$ref": "http://127.0.0.1:1/schema"}"#.into(), "not a pointer into it"),
        (r##"{"$ref": "#/const", "const": {"$dynamicRef": "#"}}"##.into(), "$dynamicRef"),
        (r#"{"items": {"$id": "other"}}"#.into(), "$id"),
        (
            format!(
                r##"{{"$ref": "#/$defs/a%2Fconst", "$defs": {{"a": {{"const": {}}}}}}}"##,
                patterns(65, "a")
            ),
            "more than 64 patterns",
        ),
        (patterns(65, "a"), "more than 64 patterns"),
        (patterns(40, r"\p{L}{100}"), "not a valid JSON Schema"),
    ] {
        let problem = Schema::parse(&schema).err().unwrap_or_else(|| panic!("accepted {schema:.100}"));
        assert!(problem.contains(expected), "{problem}");
    }
}

#[test]
fn a_value_that_would_cost_too_much_is_refused_unchecked() {
    let back = json!({ "$ref": "#/$defs/d0" });
    let deepening = chain(50, |next| json!({ "allOf": [next] }), json!({ "items": back }));
    let doubling = chain(30, |next| json!({ "items": { "anyOf": [next, next] } }), json!(false));
    for schema in [deepening, doubling] {
        let problem = Schema::parse(&schema).unwrap().check(&nested(100)).unwrap_err();
        assert!(problem.contains("too large or too deep"), "{problem}");
    }
}

#[test]
fn an_ordinary_recursive_schema_works_whatever_its_fields_are_called() {
    let fields = json!({ "id": { "type": "string", "pattern": "^.{1,100}$" }, "unevaluatedItems": { "items": { "$ref": "#" } } });
    let schema = Schema::parse(&json!({ "type": "object", "properties": fields }).to_string()).unwrap();
    assert_eq!(schema.check(&json!({ "unevaluatedItems": vec![json!({ "id": "a" }); 10_000] })), Ok(()));
    assert!(schema.check(&json!({ "unevaluatedItems": [{ "id": "" }] })).unwrap_err().contains("/0/id"));
}
