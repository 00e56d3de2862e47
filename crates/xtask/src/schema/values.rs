//! The schema of each value that has a grammar of its own.

use policy_core::model::{Subject, marks};
use policy_core::settings::Syntax;
use serde_json::{Value, json};

use super::build::{
    all, any, each_item, filled_in, has, has_key_matching, not, present, refuse, require, some_item, text_with, typed,
};
use super::grammar::{self, DNS_LABEL, DOMAIN, DURATION, END, GLOB, INTEGER, START, any_case, field, whole};
use super::json_path;

const MANAGED_BY_KUBERNETES: &str = r"node\.(?:cloudprovider\.)?kubernetes\.io/";

/// The name of the syntax in `definitions`. It starts in lower case, while the names of maps start with a capital.
pub fn name(syntax: Syntax) -> String {
    let name = match syntax {
        Syntax::Selector(subject) => format!("{subject:?}Selector"),
        _ => format!("{syntax:?}"),
    };
    name[..1].to_lowercase() + &name[1..]
}

pub fn schema(syntax: Syntax) -> Value {
    if let Some(Text { pattern, must_be, refusals }) = Text::of(syntax) {
        let text = all([text(&pattern, must_be)].into_iter().chain(refusals));
        return match syntax {
            Syntax::Toleration => json!({"if": typed("object"), "then": toleration_object(), "else": text}),
            Syntax::ReservedTaint | Syntax::AddedTaint | Syntax::RemovedTaint => {
                json!({"if": typed("object"), "then": taint_object(syntax), "else": text})
            }
            _ => text,
        };
    }
    match syntax {
        Syntax::Weight => json!({"type": ["integer", "null"], "minimum": 1, "maximum": 100}),
        Syntax::Selector(subject) => selector(subject),
        Syntax::Alternatives => alternatives(),
        Syntax::LabelMap => label_map(Subject::Labels, label_value()),
        Syntax::GateLabels => gate_labels(),
        _ => json!({"type": ["boolean", "null"]}),
    }
}

/// One string that holds several items.
pub fn comma_separated(syntax: Syntax) -> Value {
    let Some(Text { pattern, must_be, refusals }) = Text::of(syntax) else { return json!({}) };
    let items =
        require(text_with(&format!(r"^(?:\s*(?:{pattern})?{END})*$")), &format!("{must_be}, or several with commas"));
    all([items].into_iter().chain(refusals))
}

pub fn choice(words: &[&str]) -> Value {
    let is_one = json!({"type": ["string", "null"], "pattern": whole(&words.join("|"))});
    let mut schema = require(is_one, &format!("one of {}", words.join(", ")));
    schema["examples"] = words.into();
    schema
}

pub fn empty_map() -> Value {
    json!({"type": ["object", "null"], "additionalProperties": typed("null")})
}

/// A schema that accepts `null` and every empty form of this syntax.
pub fn empty(syntax: Syntax) -> Value {
    match syntax {
        Syntax::Selector(_) | Syntax::Alternatives => json!({
            "type": ["object", "string", "null"],
            "pattern": r"^\s*$",
            "properties": {"matchLabels": empty_map(), "matchExpressions": {"type": ["array", "null"], "items": typed("null")}},
            "additionalProperties": typed("null"),
        }),
        Syntax::LabelMap | Syntax::GateLabels => empty_map(),
        _ => typed("null"),
    }
}

/// A value that is written as text.
struct Text {
    pattern: String,
    must_be: &'static str,
    /// Further refusals. They also work on an item inside a comma-separated string.
    refusals: Vec<Value>,
}

impl Text {
    fn of(syntax: Syntax) -> Option<Self> {
        let (key, value, effect) = (grammar::key(), grammar::value(), grammar::effect());
        let taint = format!("{key}(?:={value})?:{effect}");
        let (pattern, must_be) = match syntax {
            Syntax::DnsLabel => (DNS_LABEL.to_owned(), "a name of lower-case letters, digits and -"),
            Syntax::Name => (GLOB.to_owned(), "a name, with * for any run of characters"),
            Syntax::Resource => (key.replace("0-9", "0-9*"), "a resource, such as nvidia.com/gpu or nvidia.com/*"),
            Syntax::Workload => (format!("{GLOB}(?:/{GLOB})?"), "a workload, such as DaemonSet/kube-proxy"),
            Syntax::Duration => (DURATION.to_owned(), "a duration, such as 90s, 10m or 1h30m"),
            Syntax::JsonPath => (json_path::any(), "a JSONPath, such as $.spec.hostNetwork"),
            Syntax::TemplatePath => (json_path::of_keys(), "a JSONPath of keys and *, such as $.spec.template"),
            Syntax::ApiGroup => (DOMAIN.to_owned(), "an API group without a version, such as kubeflow.org"),
            Syntax::Kind => (DNS_LABEL.replace("a-z", "A-Za-z"), "a kind, such as PyTorchJob"),
            Syntax::Toleration => {
                (grammar::toleration(), "a toleration, such as key=value:NoSchedule or key:NoExecute for 300s")
            }
            Syntax::ReservedTaint | Syntax::AddedTaint => {
                (taint, "a taint with its effect, such as key=value:NoSchedule")
            }
            Syntax::RemovedTaint => {
                (format!("{key}(?:={value})?(?::{effect})?-?"), "a taint, such as key or key:NoSchedule")
            }
            _ => return None,
        };
        let mut refusals = match syntax {
            Syntax::Duration => vec![refuse(text_with("^[^1-9]*$"), "a duration above zero")],
            Syntax::Toleration => toleration_refusals(),
            Syntax::JsonPath => json_path::refusals(),
            _ => managed_keys(syntax).into_iter().collect(),
        };
        if !matches!(syntax, Syntax::JsonPath | Syntax::TemplatePath) {
            refusals.push(refuse_long_domain());
        }
        use Syntax::{AddedTaint, Duration, JsonPath, ReservedTaint, TemplatePath};
        let can_be_one_word = !matches!(syntax, Duration | JsonPath | TemplatePath | ReservedTaint | AddedTaint);
        let wrong_scalars = if can_be_one_word { negative() } else { json!({"type": ["integer", "boolean"]}) };
        // A name may start with a dash, and so may be a negative number.
        refusals.extend((!matches!(syntax, Syntax::Name | Syntax::Workload)).then(|| refuse(wrong_scalars, must_be)));
        Some(Self { pattern, must_be, refusals })
    }
}

/// Also accepts a boolean or an integer, because the settings read those as strings.
fn text(pattern: &str, must_be: &str) -> Value {
    scalar(&whole(pattern), must_be)
}

/// Helm writes an integer of 22 digits or more with an exponent, which the settings refuse.
fn scalar(pattern: &str, must_be: &str) -> Value {
    let types = ["string", "integer", "boolean", "null"];
    require(json!({"type": types, "pattern": pattern, "exclusiveMinimum": -1e21, "exclusiveMaximum": 1e21}), must_be)
}

fn negative() -> Value {
    json!({"type": "integer", "maximum": -1})
}

/// For a key or a value of a label, which cannot start with a dash.
fn unsigned(schema: Value) -> Value {
    all([schema, refuse(negative(), "a key or a value that does not start with -")])
}

/// The pattern of a domain cannot limit its length.
fn refuse_long_domain() -> Value {
    refuse(text_with("[-a-z0-9.]{254}"), "at most 253 characters before the /")
}

fn key_field(pattern: &str) -> Value {
    all([unsigned(text(pattern, "a key, such as example.com/pool")), refuse_long_domain()])
}

fn blank() -> Value {
    json!({"type": ["string", "null"], "pattern": r"^\s*$"})
}

fn toleration_refusals() -> Vec<Value> {
    let (any_operator, lasting) = (grammar::operator(&["Equal", "Exists", "Lt", "Gt"]), any_case(&["for"]));
    let other_effect = any_case(&["NoSchedule", "PreferNoSchedule"]);
    let timed = format!(r"{START}(?:[^:,\s]+|[^:,\s]*:{other_effect})(?:{any_operator})?\s+{lasting}\s");
    let valued = format!(r"=[^:,\s]+(?::\w+)?{}", grammar::operator(&["Exists"]));
    let keyless =
        format!(r"{START}(?:=[^,\s]*(?:\s+{lasting}\s[^,]*)?{END}|[:=][^,\s]*{})", grammar::operator(&["Equal"]));
    vec![
        refuse(text_with(&timed), "a toleration for NoExecute, because it has a duration"),
        refuse(text_with(&valued), "a toleration without a value, because its operator is Exists"),
        refuse(text_with(&keyless), "a toleration with the operator Exists, because it has no key"),
    ]
}

fn managed_keys(syntax: Syntax) -> Option<Value> {
    let prefixes = match syntax {
        Syntax::AddedTaint => format!("{MANAGED_BY_KUBERNETES}|{}", marks::AKS_PREFIX.replace('.', r"\.")),
        Syntax::RemovedTaint => MANAGED_BY_KUBERNETES.to_owned(),
        _ => return None,
    };
    Some(refuse(
        text_with(&format!("{START}(?:{prefixes})")),
        "a taint with a key that Kubernetes or AKS does not manage",
    ))
}

/// A Kubernetes object with these fields, in any letter case.
fn object(syntax: Syntax, fields: &[(&str, Value)], mut checks: Vec<Value>) -> Value {
    let schema_of = |name, schema: &Value| {
        if syntax.fields_that_need_a_value().contains(name) { filled_in(schema.clone()) } else { schema.clone() }
    };
    let like: Value = fields.iter().map(|(name, schema)| (field(name), schema_of(name, schema))).collect();
    checks.push(refuse(any(fields.iter().map(|(name, _)| is_given_twice(name))), "an object with each field once"));
    // Editors complete only what is named in `properties`.
    let named: Value = fields.iter().map(|(name, _)| (*name, json!({}))).collect();
    json!({"properties": named, "patternProperties": like, "additionalProperties": false, "allOf": checks})
}

/// A map that has a field as Kubernetes spells it, and again with a capital at the start.
fn is_given_twice(name: &str) -> Value {
    let (initial, rest) = name.split_at(1);
    let capitalised = format!("^{}{}$", initial.to_uppercase(), any_case(&[rest]));
    all([has(name, present()), has_key_matching(&capitalised, present())])
}

fn optional_word(words: &str, must_be: &str) -> Value {
    require(json!({"type": ["string", "null"], "pattern": whole(&format!("(?:{words})?"))}), must_be)
}

fn effect_field() -> (&'static str, Value) {
    ("effect", optional_word(&grammar::effect(), "NoSchedule, PreferNoSchedule or NoExecute"))
}

fn toleration_object() -> Value {
    let is = |name, words: &[&str]| has_key_matching(&field(name), text_with(&whole(&any_case(words))));
    let filled = |name| has_key_matching(&field(name), not(blank()));
    let number = json!({"type": ["string", "integer"], "pattern": whole(INTEGER)});
    let is_signed = any([negative(), text_with(r"^\s*-")]);
    let fields = [
        ("key", key_field(&format!("(?:{})?", grammar::key()))),
        ("operator", optional_word(&any_case(&["Equal", "Exists", "Lt", "Gt"]), "Equal, Exists, Lt or Gt")),
        ("value", text(&format!("{}|{INTEGER}", grammar::value()), "a label's value")),
        effect_field(),
        ("tolerationSeconds", json!({"type": ["integer", "null"], "minimum": i64::MIN, "maximum": i64::MAX})),
    ];
    let checks = vec![
        require(
            any([filled("key"), is("operator", &["Exists"])]),
            "a toleration with the operator Exists, because it has no key",
        ),
        refuse(
            all([is("operator", &["Exists"]), filled("value")]),
            "a toleration without a value, because its operator is Exists",
        ),
        refuse(
            all([has_key_matching(&field("value"), is_signed), not(is("operator", &["Lt", "Gt"]))]),
            "a toleration with the operator Lt or Gt, because its value is negative",
        ),
        refuse(
            all([is("operator", &["Lt", "Gt"]), not(has_key_matching(&field("value"), number))]),
            "a comparison with a whole number",
        ),
        refuse(
            all([has_key_matching(&field("tolerationSeconds"), present()), not(is("effect", &["NoExecute"]))]),
            "a toleration for NoExecute, because it has a duration",
        ),
        refuse(
            all([has_key_matching(&field("tolerationSeconds"), typed("null")), is("effect", &["NoExecute"])]),
            "a toleration whose tolerationSeconds is filled in, or removed",
        ),
    ];
    object(Syntax::Toleration, &fields, checks)
}

fn taint_object(syntax: Syntax) -> Value {
    let key = all([key_field(&grammar::key())].into_iter().chain(managed_keys(syntax)));
    let fields = [("key", key), ("value", label_value()), effect_field(), ("timeAdded", json!({}))];
    let needed = if syntax == Syntax::RemovedTaint { &["key"][..] } else { &["key", "effect"] };
    let checks = needed
        .iter()
        .map(|name| require(has_key_matching(&field(name), not(blank())), &format!("a taint with the field {name}")));
    object(syntax, &fields, checks.collect())
}

fn label_value() -> Value {
    unsigned(text(&grammar::value(), "a label's value"))
}

/// In a selector, spaces around a value count.
fn selector_value(subject: Subject) -> Value {
    let exactly = |must_be| scalar(&format!("^{}$", grammar::selector_value(subject)), must_be);
    match subject {
        Subject::Annotations => scalar("", "text"),
        Subject::Conditions => all([not(typed("integer")), exactly("True, False or Unknown")]),
        _ => unsigned(exactly("a label's value")),
    }
}

fn selector_map(subject: Subject) -> Value {
    label_map(subject, selector_value(subject))
}

fn label_map(subject: Subject, value: Value) -> Value {
    json!({
        "type": ["object", "null"],
        "patternProperties": {format!("^{}$", grammar::selector_key(subject)): filled_in(value)},
        "additionalProperties": {"const": "under a valid key, such as example.com/pool"},
        "propertyNames": refuse_long_domain(),
    })
}

fn gate_labels() -> Value {
    let in_domain = |domains: &str| format!(r"^(?:[^/]*\.)?(?:{domains})\.io/");
    let refused = json!({"const": "under a key of your own"});
    let prefixes = [marks::AKS_PREFIX, marks::HELD_BY].join("|").replace('.', r"\.");
    let own = format!("^(?:{prefixes}|{}$)", marks::WAITING);
    // A pattern cannot say "under kubernetes.io, but not under node.kubernetes.io", but a key's schema can.
    let forbidden =
        all([text_with(&in_domain("kubernetes|k8s")), not(text_with(&in_domain(r"(?:node|kubelet)\.kubernetes")))]);
    let for_kubelets = json!({"propertyNames": refuse(forbidden, "a key that a kubelet may set")});
    all([label_map(Subject::Labels, label_value()), json!({"patternProperties": {own: refused}}), for_kubelets])
}

fn selector(subject: Subject) -> Value {
    let must_be = "a selector, such as app in (web, worker), !pinned";
    let items = format!(r"^(?:\s*(?:{}){END})*\s*$", grammar::requirement(subject));
    let text =
        require(all([text_with(&items), not(text_with(r",\s*$|\(\s*\)|(?:^|,)[\s!]*[-a-z0-9.]{254,}/"))]), must_be);
    let expression = filled_in(expression(subject));
    let structured = json!({
        "properties": {
            "matchLabels": filled_in(selector_map(subject)),
            "matchExpressions": {"if": typed("array"), "then": each_item(expression.clone()), "else": expression},
        },
        "additionalProperties": false,
    });
    let is_structured = any([has("matchLabels", json!({})), has("matchExpressions", json!({}))]);
    json!({"if": typed("string"), "then": text, "else": {"if": is_structured, "then": structured, "else": selector_map(subject)}})
}

fn expression(subject: Subject) -> Value {
    let operators: Vec<_> = subject.relations().iter().map(|relation| relation.as_str()).collect();
    let is = |words: &[&str]| has("operator", text_with(&whole(&any_case(words))));
    let has_values = has("values", some_item(present()));
    let number = json!({"type": ["string", "integer", "null"], "pattern": "^0*[0-9]{1,19}$", "minimum": 0});
    let each =
        |schema: Value| json!({"if": typed("array"), "then": each_item(filled_in(schema.clone())), "else": schema});
    json!({
        "type": ["object", "null"],
        "required": ["key", "operator"],
        "additionalProperties": false,
        "properties": {
            "key": all([present(), key_field(&grammar::selector_key(subject))]),
            "operator": require(text_with(&whole(&any_case(&operators))), &format!("one of {}", operators.join(", "))),
            "values": each(selector_value(subject)),
        },
        "allOf": [
            refuse(all([is(&["Exists", "DoesNotExist"]), has_values.clone()]), "an expression without values"),
            refuse(all([is(&["In", "NotIn", "Gt", "Lt"]), not(has_values)]), "an expression with values"),
            refuse(all([is(&["Gt", "Lt"]), not(has("values", all([each(number), json!({"maxItems": 1})])))]), "a comparison with a whole number"),
        ],
    })
}

fn alternatives() -> Value {
    let selector = json!({"$ref": format!("#/definitions/{}", name(Syntax::Selector(Subject::NodeAffinity)))});
    let alternative = filled_in(all([selector.clone(), refuse(empty(Syntax::Alternatives), "not empty")]));
    let list = json!({"if": typed("array"), "then": {"items": alternative, "minItems": 1}, "else": alternative});
    let is_any_of = has("anyOf", json!({"type": ["array", "object"]}));
    json!({"if": is_any_of, "then": {"properties": {"anyOf": list}, "additionalProperties": false}, "else": selector})
}
