use std::time::Duration;

use rewake_api::v1::ErrorReason;
use serde_json::json;

use crate::{Config, ConfigError, Header, Media, Permission};

const PROVIDER: &str = "[providers.local]\napi = 'openai-chat'\nbase_url = 'http://127.0.0.1:8080/v1'\n";
const AGENT: &str = "[agents.default]\nmodel = 'local/org/model'\n";
const TOOL: &str = "[tools.effect]\nurl = 'http://127.0.0.1:9000/effect'\n";

fn parse(text: &str) -> Config {
    Config::parse(text, "rewake.toml").unwrap()
}

fn load(bytes: &[u8]) -> Result<Config, ConfigError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Config::load(&file)
}

/// Checks that the mistake is placed on the line that ends in `#!`.
#[track_caller]
fn assert_mistake(text: &str, expected: &str) -> String {
    let line = 1 + text.lines().position(|line| line.ends_with("#!")).unwrap();
    let message = Config::parse(text, "rewake.toml").unwrap_err().to_string();
    assert!(message.starts_with(&format!("rewake.toml:{line}: ")), "not at line {line}: {message}");
    assert!(message.contains(expected), "{expected:?} is not in: {message}");
    message
}

#[test]
fn the_examples_in_the_manual_are_valid() {
    let pages = [
        include_str!("../../../docs/configuration.md"),
        include_str!("../../../docs/models.md"),
        include_str!("../../../docs/tools.md"),
    ];
    let examples: Vec<_> = pages.iter().flat_map(|page| page.split("```toml").skip(1)).collect();
    assert!(!examples.is_empty());
    for example in examples {
        parse(example.split("```").next().unwrap());
    }
}

#[test]
fn omitted_keys_take_their_defaults() {
    let config = parse(&format!("{PROVIDER}{AGENT}{TOOL}"));
    let (provider, agent, tool) =
        (&config.providers["local"], &config.agents["default"], &config.tools["effect"]);
    assert_eq!((provider.idle_timeout.as_secs(), provider.retry.max_attempts), (300, None));
    assert_eq!((provider.retry.first_delay.as_millis(), provider.retry.max_delay.as_secs()), (500, 30));
    assert_eq!(
        (agent.model.model.as_str(), agent.max_steps, agent.max_parallel_tools),
        ("org/model", 100, 8)
    );
    assert_eq!((tool.permission, tool.idempotent), (Permission::Ask, false));
    assert_eq!((tool.timeout.as_secs(), tool.max_output_bytes), (60, 65_536));
    assert_eq!(tool.input_schema, json!({ "type": "object" }));
    assert_eq!(config.recovery.lease, Duration::from_secs(10));
}

#[test]
fn every_key_reaches_its_setting() {
    let config = parse(&format!(
        "admission = {{ heartbeat_interval = '1s', poll_interval = '2s', max_pending_inputs = 3 }}
        runner = {{ max_sessions = 4, poll_interval = '5s', shutdown_grace = '6s' }}
        recovery = {{ lease = '7s', interval = '8s', batch_size = 9, max_crashes = 11 }}
        database.max_connections = 1_2
        {PROVIDER}api_key_env = 'KEY_2'
        idle_timeout = '13s'
        retry = {{ max_attempts = 14, first_delay = '15s', max_delay = '1m 16s' }}
        {AGENT}description = 'd'
        system = 's'
        tools = ['effect']
        max_steps = 17
        max_parallel_tools = 18
        halt_after_crash = true
        {TOOL}description = 't'
        input_schema.properties.n = {{ enum = [1, 2.5, true] }}
        permission = 'deny'
        idempotent = true
        timeout = '19s'
        max_output_bytes = 0x100"
    ));
    let Config { admission, runner, recovery, database, .. } = &config;
    let (provider, agent, tool) =
        (&config.providers["local"], &config.agents["default"], &config.tools["effect"]);
    let durations = [
        admission.heartbeat_interval,
        admission.poll_interval,
        runner.poll_interval,
        runner.shutdown_grace,
        recovery.lease,
        recovery.interval,
        provider.idle_timeout,
        provider.retry.first_delay,
        provider.retry.max_delay,
        tool.timeout,
    ];
    assert_eq!(durations.map(|duration| duration.as_secs()), [1, 2, 5, 6, 7, 8, 13, 15, 76, 19]);
    assert_eq!([admission.max_pending_inputs, runner.max_sessions, recovery.batch_size], [3, 4, 9]);
    assert_eq!(runner.max_sessions_per_tenant, 4);
    assert_eq!(
        [recovery.max_crashes, database.max_connections, provider.retry.max_attempts.unwrap()],
        [11, 12, 14]
    );
    assert_eq!((agent.max_steps, agent.max_parallel_tools, tool.max_output_bytes), (17, 18, 256));
    assert_eq!(
        [&agent.description, &agent.system, &agent.tools[0], &tool.description],
        ["d", "s", "effect", "t"]
    );
    assert_eq!((agent.halt_after_crash, tool.idempotent, tool.permission), (true, true, Permission::Deny));
    assert_eq!(provider.api_key_env.as_deref(), Some("KEY_2"));
    assert_eq!(
        tool.input_schema,
        json!({ "type": "object", "properties": { "n": { "enum": [1, 2.5, true] } } })
    );
}

#[test]
fn a_default_delay_gives_way_to_the_one_given() {
    let retry = |line| parse(&format!("{PROVIDER}retry.{line}")).providers["local"].retry;
    assert_eq!(retry("max_delay = '20ms'").first_delay, Duration::from_millis(20));
    assert_eq!(retry("first_delay = '1m'").max_delay, Duration::from_secs(60));
}

#[test]
fn a_mistake_is_reported_with_its_line_and_what_was_expected() {
    for (text, expected) in [
        ("[recovery]\nlease = #!", "invalid TOML"),
        ("[runner]\n[runner] #!", "duplicate key"),
        ("\n[recover] #!", "recover: unknown key; expected one of providers"),
        ("\n[recover.deep] #!", "recover: unknown key"),
        ("[agents.a]\nmodle = 'local/m' #!", "agents.a.modle: unknown key; expected one of model"),
        ("\n[agents.a] #!\nsystem = ''", "agents.a: expected the key model"),
        ("\n[[agents]] #!", "expected a table, found an array"),
        ("[recovery]\nlease = 10 #!", "recovery.lease: expected a duration such as"),
        ("[recovery]\nlease = 'soon' #!", "expected a duration such as"),
        ("[recovery]\nlease = '0s' #!", "from 100ms to 1day, found 0s"),
        ("[recovery]\nlease = '900years' #!", "from 100ms to 1day"),
        ("[recovery]\nbatch_size = 0 #!", "from 1 to 10000, found 0"),
        ("[recovery]\nbatch_size = -1 #!", "found -1"),
        ("[recovery]\nbatch_size = 9999999999999 #!", "from 1 to 10000"),
        ("[recovery]\nbatch_size = 99999999999999999999 #!", "batch_size: expected a number that JSON can"),
        ("[recovery]\nbatch_size = 1.0 #!", "from 1 to 10000, found a float"),
        ("\n[[recovery]] #!", "recovery: expected a table, found an array"),
        ("\n[auth] #!", "auth: expected the key required"),
        ("[runner]\nmax_sessions_per_tenant = 3 #!\nmax_sessions = 2", "from 1 to 2, found 3"),
        ("[admission]\nallowed_origins = [\n'https://a/b', #!\n]", "allowed_origins[0]: expected an origin"),
        ("[agents.a]\nmodel = 'local/m'\nsystem = 2020-01-01 #!", "system: expected quotes"),
        ("[agents.a]\nmodel = 'local/m'\nrevision = 'a' #!", "unknown key"),
        ("[agents.a]\nmodel = 'local/m'\npermissions.a.allow = {} #!", "\"deny\", found a table"),
        ("[agents.a]\nmodel = 'local/m'\npermissions.'a b' = 'ask' #!", "a b: expected a tool's name"),
        ("[recovery]\nbatch_size = '5' #!", "found a string"),
        ("[providers.p]\napi = 'other' #!", "expected one of \"openai-chat\""),
        ("[agents.a]\nmodel = 'm' #!", "\"provider/model\""),
        ("[agents.a]\nmodel = 'far/m' #!", "unknown provider \"far\"; expected one of \"local\""),
        ("[agents.a]\nmodel = 'local/m'\ntools = [\n'x', #!\n]", "unknown tool \"x\""),
        ("\n[tools.'a b'] #!", "expected a name of 1 to 64"),
        ("[tools.t]\nurl = 'ftp://127.0.0.1/' #!", "http:// or https://"),
        ("[tools.t]\nurl = '127.0.0.1:80' #!", "http:// or https://"),
        (
            "[[retention.sessions]]\nidle = '1d'\n[[retention.sessions]] #!\ntenant = 'a'\nidle = 'never'",
            "narrower one first",
        ),
        ("[[retention.sessions]]\nidle = 'never'\nagent = 'legal@3' #!", "with no revision"),
        ("[[retention.sessions]]\nidle = 'never'\ntenant = 'legal-*' #!", "exact name"),
        ("[[retention.sessions]]\nidle = 'never'\ntenant = 'legal ' #!", "exact name"),
        ("[[retention.sessions]]\nidle = '3m' #!", "minutes or months"),
        ("[[retention.sessions]]\nidle = 7 #!", "or \"never\", found an integer"),
        ("[retention]\nusage = '1y 6 m' #!", "minutes or months"),
        ("[providers.local.retry]\nfirst_delay = '2s'\nmax_delay = '1s' #!", "from 2s to"),
    ] {
        assert_mistake(&format!("{PROVIDER}{text}"), expected);
    }
    assert_mistake(&format!("{PROVIDER}{TOOL}{AGENT}tools = ['effect', 'effect'] #!"), "each tool once");
}

#[test]
fn a_mistake_in_a_schema_is_placed_within_it() {
    for (text, expected) in [
        ("input_schema = '{}' #!", "as a table"),
        ("input_schema = { type = 'string' } #!", "expected \"object\""),
        ("input_schema = { maximum = nan } #!", "a number that JSON can hold"),
        ("input_schema = { '$ref' = '#/missing' } #!", "valid JSON Schema"),
        ("input_schema = { '$ref' = 'urn:elsewhere' } #!", "valid JSON Schema"),
        ("input_schema.allOf = [\n{},\n{ minimum = 'a' }, #!\n]", "input_schema.allOf[1].minimum: expected"),
        ("[tools.effect.input_schema.properties]\na = {}\nb.type = 'text' #!", "b.type: expected a valid"),
    ] {
        assert_mistake(&format!("{TOOL}{text}"), expected);
    }
}

#[test]
fn a_pasted_key_is_refused_and_not_repeated() {
    for (line, expected) in [
        ("api_key_env = 'sk-s3cret'", "name of an environment variable"),
        ("api_key_env = 'gsk_s3cret'", "name of an environment variable"),
        ("api_key_env = ['s3cret']", "name of an environment variable"),
        ("api_key_env = sk-s3cret", "invalid TOML"),
        ("api_key = 's3cret'", "api_key_env"),
        ("headers = 's3cret'", "expected a table, found a string"),
        ("headers.a = ['s3cret']", "for a secret, found an array"),
        ("prompt_caching = 's3cret'", "expected true or false, found a string"),
        ("accepts = ['s3cret']", "accepts[0]: expected one of"),
    ] {
        let message = assert_mistake(&format!("{PROVIDER}{line} #!"), expected);
        assert!(!message.contains("s3cret"), "{message}");
    }
}

#[test]
fn a_byte_order_mark_and_crlf_are_accepted() {
    let config = load(format!("\u{feff}[recovery]\r\nlease = '3s'\r\n{PROVIDER}{AGENT}").as_bytes()).unwrap();
    assert_eq!(config.recovery.lease, Duration::from_secs(3));
    assert_mistake("\u{feff}[recovery]\r\n\r\nlease = 3 #!\r\n", "expected a duration");
}

#[test]
fn other_encodings_and_missing_files_are_named() {
    let utf16: Vec<u8> = "\u{feff}[recovery]".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(load(&utf16).unwrap_err().to_string().contains(":1: this line is not UTF-8"));
    assert!(load(&utf16[2..]).unwrap_err().to_string().contains(":1: invalid TOML"));
    assert!(load(b"\n# caf\xe9\n").unwrap_err().to_string().contains(":2: this line is not UTF-8"));
    assert!(Config::load("absent.toml").unwrap_err().to_string().contains("absent.toml"));
}

#[test]
fn unknown_agents_and_providers_are_refused_naming_the_known_ones() {
    let config =
        Config::for_model(crate::Api::OpenAiChat, "http://127.0.0.1/v1".parse().unwrap(), "org/model", None);
    config.model(&config.agent("default").unwrap().model).unwrap();
    let agent = config.agent("other").unwrap_err();
    let model = config.model(&"other/model".parse().unwrap()).unwrap_err();
    assert_eq!((agent.reason(), model.reason()), (ErrorReason::UnknownAgent, ErrorReason::UnknownModel));
    assert!(agent.message.contains("\"default\"") && model.message.contains("\"default\""));
}

#[test]
fn a_variant_starts_from_its_model_and_that_from_its_provider() {
    let config = parse(&format!(
        "{PROVIDER}context_window = 1000
        temperature = 1
        top_p = 0.5
        headers = {{ X-A = 'provider', X-B = {{ env = 'B', prefix = 'Token ' }} }}
        body = {{ a = 1, b = 1 }}
        [providers.local.models.'org/model']
        max_output_tokens = 100
        temperature = 0.25
        accepts = ['pdf']
        prompt_caching = false
        [providers.local.models.'org/model'.variants.deep]
        reasoning_effort = 'high'
        reasoning_budget = 50
        headers.x-a = 'variant'
        body.b = 2
        {AGENT}variant = 'deep'"
    ));
    let named = |name: &str| config.model(&name.parse().unwrap()).unwrap();
    let (other, model) = (named("local/other"), named("local/org/model"));
    let deep = config.model(&config.agents["default"].model).unwrap();
    assert_eq!((other.temperature, other.max_output_tokens, other.prompt_caching), (Some(1.0), None, true));
    assert_eq!((model.temperature, model.reasoning_budget), (Some(0.25), None));
    assert_eq!(
        [deep.context_window, deep.max_output_tokens, deep.reasoning_budget],
        [1000, 100, 50].map(Some)
    );
    assert_eq!(
        (deep.temperature, deep.top_p, deep.reasoning_effort.as_deref()),
        (Some(0.25), Some(0.5), Some("high"))
    );
    assert_eq!((&deep.accepts[..], deep.prompt_caching), (&[Media::Pdf][..], false));
    assert_eq!(deep.headers["x-a"], Header::Text("variant".into()));
    assert_eq!(deep.headers["x-b"], Header::Env { variable: "B".into(), prefix: "Token ".into() });
    assert_eq!(json!(deep.body), json!({ "a": 1, "b": 2 }));
}

#[test]
fn mistakes_in_model_settings_are_explained() {
    for (text, expected) in [
        ("temperature = 3 #!", "temperature: expected"),
        ("top_p = nan #!", "top_p: expected"),
        ("context_window = 1000\nmodels.m.max_output_tokens = 1000 #!", "from 1 to 999"),
        ("accepts = ['audio'] #!", "one of \"image\""),
        ("headers.Host = 'a' #!", "another header"),
        ("headers.'a b' = 'a' #!", "name of an HTTP header"),
        ("headers.a = \"two\\nlines\" #!", "printable ASCII"),
        ("headers.a.env = 'sk-1' #!", "name of an environment variable"),
        ("body.stream = false #!", "always stream"),
        ("models.m.temprature = 1 #!", "unknown key"),
        ("models.m.variants.default = {} #!", "another name"),
        ("[agents.a]\nmodel = 'local/m'\nvariant = 'deep' #!", "unknown variant \"deep\""),
        ("[agents.a]\nmodel = 'local/m'\nmax_output_retries = 101 #!", "from 0 to 100"),
    ] {
        assert_mistake(&format!("{PROVIDER}{text}"), expected);
    }
}

#[test]
fn output_retries_and_compaction_can_be_switched_off() {
    let agent = |keys| parse(&format!("{PROVIDER}{AGENT}{keys}")).agents["default"].clone();
    let (default, off) =
        (agent("variant = 'default'"), agent("max_output_retries = 0\nauto_compact = false"));
    assert_eq!((default.max_output_retries, default.auto_compact, &*default.model.variant), (2, true, ""));
    assert_eq!((off.max_output_retries, off.auto_compact), (0, false));
}

#[test]
fn a_revision_follows_the_agent_and_its_tools_but_not_their_layout() {
    let digests = |agent, tool| {
        let config = parse(&format!("{PROVIDER}{AGENT}{agent}\n{TOOL}{tool}"));
        (config.agents["default"].revision.clone(), config.digest)
    };
    let first = digests("system = 'a'\ntools = ['effect']", "");
    assert_eq!(digests("# Why.\ntools = [ \"effect\" ]\nsystem = 'a'", ""), first);
    assert_ne!(digests("system = 'b'\ntools = ['effect']", "").0, first.0);
    assert_ne!(digests("system = 'a'\ntools = ['effect']", "description = 'd'").0, first.0);
    let unrelated = digests("system = 'a'\ntools = ['effect']", "[agents.other]\nmodel = 'local/m'");
    assert!(unrelated.0 == first.0 && unrelated.1 != first.1);
}

#[test]
fn mistakes_in_tool_sources_are_explained() {
    for (text, expected) in [
        ("[mcp.s] #!", "the key command or the key url"),
        ("[mcp.a__b] #!\ncommand = 'c'", "has no \"__\""),
        ("[mcp.s]\nurl = 'http://127.0.0.1/'\ncommand = 'c' #!", "beside url"),
        ("[mcp.s]\ncommand = 'c'\nheaders.a = 'b' #!", "beside command"),
        ("[mcp.s]\ncommand = 'c'\nenv.'A=B' = 'b' #!", "name of an environment variable"),
        ("[mcp.s]\ncommand = 'c'\nidempotent = true #!", "expected an array"),
        ("[mcp.s]\nurl = 'http://127.0.0.1/'\nheaders.Mcp-Session-Id = 'a' #!", "another header"),
        ("[tools.t]\nurl = 'http://127.0.0.1/'\nheaders.Rewake-Tenant = 'a' #!", "another header"),
        ("[mcp.s]\ncommand = 'c'\n[tools.s__t] #!", "a tool of mcp.s"),
        ("[agents.a]\nmodel = 'local/m'\nmcp = ['s'] #!", "unknown MCP server \"s\""),
    ] {
        assert_mistake(&format!("{PROVIDER}{text}"), expected);
    }
}

#[test]
fn a_revision_follows_the_agents_mcp_servers() {
    let digests = |own, other| {
        let servers = format!("mcp = {{ own.command = '{own}', other.command = '{other}' }}");
        let config = parse(&format!("{servers}\n{PROVIDER}{AGENT}mcp = ['own']"));
        (config.agents["default"].revision.clone(), config.digest)
    };
    let (first, own, other) = (digests("a", "a"), digests("b", "a"), digests("a", "b"));
    assert!(own.0 != first.0 && other.0 == first.0 && other.1 != first.1);
}

#[test]
fn windows_line_ends_change_neither_a_prompt_nor_a_revision() {
    let unix = "providers.p = { api = 'anthropic', base_url = 'http://h' }\n[agents.a]\nmodel = 'p/m'\nsystem = '''\na\nb'''";
    let [unix, windows] =
        [unix.into(), unix.replace('\n', "\r\n")].map(|text| Config::parse(&text, "test").unwrap());
    assert_eq!(windows.agents["a"].system, "a\nb");
    assert_eq!(windows.digest, unix.digest);
}

const EVERY_SECTION: &str = "
[providers.local]
api = 'openai-chat'
base_url = 'http://127.0.0.1:8080/v1'
models.m.variants.deep = { temperature = 1.0, top_p = 1, headers.X-A.env = 'A' }
[agents.default]
model = 'local/m'
variant = 'deep'
system = 'Grüße'
tools = ['question', 'effect']
mcp = ['files']
permissions = { 'files__*' = 'deny', effect = 'ask' }
request_timeout = '90s'
max_steps = 0x10
[tools.effect]
url = 'http://127.0.0.1:9000'
input_schema.properties.n.enum = [1, -2, 2.5, 1e3, true]
[mcp.files]
command = 'c'
";

#[test]
fn revisions_and_digests_are_those_that_earlier_releases_stored() {
    for (text, revision, digest) in [
        (EVERY_SECTION, "46dca7d06af8", "85835258319b"),
        (&format!("{PROVIDER}{AGENT}"), "450c40a0a3f3", "dc86d2ca78e6"),
    ] {
        let config = parse(text);
        assert_eq!((&*config.agents["default"].revision, &*config.digest), (revision, digest));
    }
}

#[test]
fn an_agent_is_read_and_checked_apart_from_a_file() {
    let config = parse(&format!("{PROVIDER}{TOOL}{AGENT}tools = ['effect']"));
    let agent = config.read_agent("a", &json!({ "tools": ["effect"], "model": "local/org/model" })).unwrap();
    assert_eq!((&agent.revision, agent.max_steps), (&config.agents["default"].revision, 100));
    for (written, expected) in [
        (json!({}), "expected the key model"),
        (json!(["local/m"]), "expected a table, found an array"),
        (json!({ "model": "local/m", "system": null }), "system: expected a string, found no value"),
        (
            json!({ "model": "local/m", "tools": ["x"] }),
            r#"tools[0]: unknown tool "x"; expected one of "effect""#,
        ),
    ] {
        assert_eq!(config.read_agent("a", &written).unwrap_err().to_string(), expected);
    }
}
