//! Puts what a server says into the shape that the protocol library takes.
//!
//! The library drops a whole message for one field that is amiss, even a field that Rewake never reads. So only
//! what is read is passed on.

use rmcp::model::{ErrorCode, JsonObject, ServerResult};
use serde_json::{Value, json};

use super::{entry, json::leading_value};

pub const MAX_BYTES: usize = 16 * 1024 * 1024;
/// Wraps a result that the library has no need to understand.
const OPAQUE: &str = "rewake/opaque";
const CALL_FIELDS: [&str; 3] = ["content", "structuredContent", "isError"];
/// How many braces of a line are tried as the start of a message.
const MAX_STARTS: usize = 8;

/// The message in a line of output, a body or an event. A line of a log has none.
pub fn read(bytes: &[u8]) -> Option<Value> {
    let text = encoding_rs::UTF_8.decode_with_bom_removal(bytes).0;
    let text = text.trim_start();
    let message = text.match_indices('{').take(MAX_STARTS).find_map(|(start, _)| {
        let (message, is_last) = leading_value(&text[start..])?;
        // An answer may follow output that did not end its line. Anything else there is a log that quotes a message.
        let is_answer = is_last && (is_of_call(&message["result"]) || message["result"]["tools"].is_array());
        (message.get("jsonrpc").is_some() && (start == 0 || is_answer)).then_some(message)
    });
    let Value::Object(mut fields) = message? else { return None };
    let mut take = |key| fields.remove(key).filter(|value| !value.is_null());
    let id = take("id");
    let mut message = match (take("method"), take("error"), take("result")) {
        (Some(method), None, None) => {
            json!({ "method": method, "params": take("params").unwrap_or_else(|| json!({})) })
        }
        (_, Some(error), _) => json!({ "error": tidy_error(&error) }),
        (_, None, result) => object("result", tidy_result(result.unwrap_or_else(|| json!({})))),
    };
    message["jsonrpc"] = "2.0".into();
    if let Some(id) = id {
        message["id"] = id;
    }
    Some(message)
}

/// The result of a call, as its server wrote it.
pub fn call_result(result: ServerResult) -> Option<Value> {
    let ServerResult::CustomResult(mut custom) = result else { return None };
    custom.0.get_mut(OPAQUE).map(Value::take)
}

fn is_of_call(result: &Value) -> bool {
    CALL_FIELDS.iter().any(|field| !result[field].is_null())
}

/// Unlike `json!`, it does not copy the value.
fn object(key: &str, value: Value) -> Value {
    JsonObject::from_iter([(key.into(), value)]).into()
}

fn tidy_error(error: &Value) -> Value {
    let code = error["code"].as_i64().and_then(|code| i32::try_from(code).ok());
    let message = error["message"].as_str().or(error.as_str()).map_or_else(|| error.to_string(), Into::into);
    json!({ "code": code.unwrap_or(ErrorCode::INTERNAL_ERROR.0), "message": message, "data": error["data"] })
}

fn tidy_result(mut result: Value) -> Value {
    let announces_changes = result["capabilities"]["tools"]["listChanged"] == true;
    let capabilities = json!({ "tools": { "listChanged": announces_changes } });
    if is_of_call(&result) {
        object(OPAQUE, result)
    } else if result["supportedVersions"].is_array() {
        json!({
            "resultType": "complete",
            "supportedVersions": result["supportedVersions"],
            "capabilities": capabilities,
            "ttlMs": 0,
            "cacheScope": "private",
        })
    } else if result["protocolVersion"].is_string() {
        json!({
            "protocolVersion": result["protocolVersion"],
            "capabilities": capabilities,
            "serverInfo": { "name": "", "version": "" },
        })
    } else if let Some(Value::Array(tools)) = result.get_mut("tools").map(Value::take) {
        let tools: Vec<_> = tools.into_iter().map(entry::tidy).collect();
        let cursor = &result["nextCursor"];
        let cursor = cursor.as_str().map(String::from).or(cursor.as_number().map(ToString::to_string));
        json!({ "tools": tools, "nextCursor": cursor })
    } else {
        object(OPAQUE, result)
    }
}

#[cfg(test)]
mod tests {
    use rmcp::model::{ServerJsonRpcMessage as Message, ServerNotification, ServerRequest};

    use super::*;

    fn parsed(line: &[u8]) -> Option<Message> {
        read(line).map(|message| serde_json::from_value(message).unwrap())
    }

    #[test]
    fn an_answer_is_found_whatever_is_around_it() {
        for line in [
            &br#"{"jsonrpc":"2.0","id":1,"error":null,"method":null,"result":{"content":"x"}}"#[..],
            br#"{50%} loading...{"result":{"content":"x"},"jsonrpc":"2.0","id":1}"#,
            b"\xef\xbb\xbf{\"jsonrpc\":2.0,\"id\":1,\"by\":\"caf\xe9\",\"result\":{\"content\":\"x\"}}done\r\n",
        ] {
            let Some(Message::Response(response)) = parsed(line) else { panic!("{}", line.escape_ascii()) };
            assert_eq!(call_result(response.result), Some(json!({ "content": "x" })));
        }
    }

    #[test]
    fn a_servers_own_messages_are_recognised() {
        let change =
            br#"{"jsonrpc":"2.0","id":null,"method":"notifications/tools/list_changed","params":null}"#;
        let Some(Message::Notification(it)) = parsed(change) else { panic!("no notification") };
        assert!(matches!(it.notification, ServerNotification::ToolListChangedNotification(_)));
        let Some(Message::Request(it)) = parsed(br#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#) else {
            panic!("no request")
        };
        assert!(matches!(it.request, ServerRequest::PingRequest(_)));
    }

    #[test]
    fn a_log_is_no_message() {
        for line in [
            "Listening on stdio",
            "42",
            r#"{"level":30,"id":1,"error":"no cache"}"#,
            r#"got {"jsonrpc":"2.0","id":1,"method":"tools/call"}"#,
            r#"upstream said {"jsonrpc":"2.0","id":1,"result":"0x1"}"#,
            r#"{"sent":{"jsonrpc":"2.0","id":1,"result":{"content":[]}}}"#,
        ] {
            assert_eq!(read(line.as_bytes()), None, "{line}");
        }
    }

    #[test]
    fn an_error_of_any_shape_keeps_its_words() {
        for error in [r#""gone""#, r#"{"code":"ENOENT","message":"gone"}"#, r#"{"detail":"gone"}"#] {
            let line = format!(r#"{{"jsonrpc":"2.0","id":1,"result":null,"error":{error}}}"#);
            let Some(Message::Error(answer)) = parsed(line.as_bytes()) else { panic!("{line}") };
            assert!(answer.error.message.contains("gone") && answer.error.code == ErrorCode::INTERNAL_ERROR);
        }
    }
}
