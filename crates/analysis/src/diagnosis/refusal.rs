//! Who refused to create a Pod, as the API server's message tells it.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refuser {
    Quota(String),
    /// A Pod of this PriorityClass needs a ResourceQuota for it, and there is none.
    MissingQuota,
    LimitRange,
    PodSecurity,
    /// A guard of these settings.
    Guard,
    Webhook {
        name: String,
        is_down: bool,
    },
    Policy(String),
    /// An object that the Pod names: its ServiceAccount, PriorityClass or RuntimeClass.
    Missing {
        kind: &'static str,
        name: String,
    },
    ApiServer,
}

pub fn is_refusal_by_quota(message: &str) -> bool {
    matches!(Refuser::of(message), Refuser::Quota(_) | Refuser::MissingQuota)
}

impl Refuser {
    pub(super) fn of(message: &str) -> Self {
        let name_after = |words: &str| {
            let rest = message.split_once(words)?.1.trim_start_matches([' ', '"', '\'']);
            rest.split([' ', '"', '\'', ',', ':']).next().map(str::to_owned)
        };
        let has = |words: &[&str]| words.iter().any(|it| message.contains(it));
        let missing = |kind, words| Some(Self::Missing { kind, name: name_after(words).filter(|_| has(&["found"]))? });
        let webhook = |words, is_down| name_after(words).map(|name| Self::Webhook { name, is_down });
        (has(&["tolerates the reserved taint", "pods.reservedTaints", "pods.allowedTolerations"])
            .then_some(Self::Guard))
        .or_else(|| webhook("failed calling webhook", true))
        .or_else(|| webhook("admission webhook", false))
        .or_else(|| name_after("ValidatingAdmissionPolicy ").map(Self::Policy))
        .or_else(|| name_after("exceeded quota:").or(name_after("failed quota:")).map(Self::Quota))
        .or_else(|| has(&["insufficient quota to match"]).then_some(Self::MissingQuota))
        .or_else(|| has(&["violates PodSecurity"]).then_some(Self::PodSecurity))
        .or_else(|| has(&["usage per Container", "usage per Pod", "ratio per "]).then_some(Self::LimitRange))
        .or_else(|| missing("ServiceAccount", "serviceaccount "))
        .or_else(|| missing("PriorityClass", "no PriorityClass with name"))
        .or_else(|| missing("RuntimeClass", "RuntimeClass "))
        .unwrap_or(Self::ApiServer)
    }
}

impl fmt::Display for Refuser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Quota(name) => write!(f, "the ResourceQuota {name}"),
            Self::MissingQuota => {
                f.write_str("their PriorityClass needs a ResourceQuota that does not exist, and so the API server")
            }
            Self::LimitRange => f.write_str("a LimitRange"),
            Self::PodSecurity => f.write_str("Pod Security"),
            Self::Guard => f.write_str("a guard in the placement settings"),
            Self::Webhook { name, is_down: true } => write!(f, "the webhook {name} is down, and so the API server"),
            Self::Webhook { name, .. } => write!(f, "the webhook {name}"),
            Self::Policy(name) => write!(f, "the ValidatingAdmissionPolicy {name}"),
            Self::Missing { kind, name } => write!(f, "the {kind} {name} does not exist, and so the API server"),
            Self::ApiServer => f.write_str("the API server"),
        }
    }
}
