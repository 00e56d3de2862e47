use policy_core::{Arena, Cluster, Json, Metadata, Pod, Request, Settings, decide};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

/// Seeded, so that a failure repeats. `PROPERTY_SEED` tries other inputs.
pub fn config(cases: u32) -> Config {
    let seed = std::env::var("PROPERTY_SEED").map_or(1, |seed| seed.parse().unwrap());
    Config {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_global_rejects: 100_000,
        ..Config::default()
    }
}

/// The settings, with the cluster that the policy sees.
#[derive(Clone, Debug, Default)]
pub struct World {
    pub settings: Value,
    /// The Namespace's metadata; `None` makes the look-up fail.
    pub namespace: Option<Value>,
    pub pods: Vec<Value>,
    pub now: i64,
}

impl Cluster for World {
    fn namespace(&self, _: &str) -> Result<Metadata, String> {
        self.namespace.clone().map(|metadata| serde_json::from_value(metadata).unwrap()).ok_or("no answer".into())
    }

    fn pods(&self, _: &str, _: &str, _: &str) -> Result<Vec<Pod>, String> {
        Ok(serde_json::from_value(self.pods.clone().into()).unwrap())
    }

    fn now(&self) -> i64 {
        self.now
    }
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Unchanged,
    Changed(Value),
    Rejected,
}

impl World {
    pub fn is_valid(&self) -> bool {
        Settings::read(Json::from_value(&self.settings, &Arena::new()).unwrap()).is_ok()
    }

    pub fn answer_text(&self, request: &str) -> Answer {
        let arena = Arena::new();
        let request = Request::read(Json::parse(request, &arena).ok()).unwrap().unwrap();
        let settings = Settings::read_for(Json::from_value(&self.settings, &arena).ok(), &request).unwrap();
        let decision = decide(&request, &settings, self, &arena);
        let all = Settings::read(Json::from_value(&self.settings, &arena).unwrap()).unwrap();
        assert_eq!(
            decision.changed_object(),
            decide(&request, &all, self, &arena).changed_object(),
            "an unread entry acts"
        );
        assert!(!decision.warnings.concat().contains("cannot read the request"), "{:?}", decision.warnings);
        match decision.changed_object() {
            _ if decision.rejection.is_some() => Answer::Rejected,
            None => Answer::Unchanged,
            Some(object) => {
                assert_ne!(decision.applied(), "");
                Answer::Changed(serde_json::from_str(&object).unwrap())
            }
        }
    }

    pub fn answer(&self, request: &Value) -> Answer {
        self.answer_text(&request.to_string())
    }

    /// The object as it would be stored; `None` if it is rejected.
    pub fn admit(&self, request: &Value) -> Option<Value> {
        match self.answer(request) {
            Answer::Unchanged => Some(request["object"].clone()),
            Answer::Changed(object) => {
                assert_ne!(object, request["object"], "nothing to change means no mutated_object");
                Some(object)
            }
            Answer::Rejected => None,
        }
    }
}

pub fn request(object: &Value, old: Option<&Value>) -> Value {
    let group = object["apiVersion"].as_str().unwrap().split_once('/').map_or("", |(group, _)| group);
    json!({
        "kind": {"group": group, "kind": object["kind"]},
        "namespace": "shop",
        "operation": if old.is_some() { "UPDATE" } else { "CREATE" },
        "object": object,
        "oldObject": old,
    })
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
