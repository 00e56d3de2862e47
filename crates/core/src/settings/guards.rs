use super::forms::{Choice, Required, comma_list, list};
use super::keys::{Map, keys, map};
use super::pod_match::non_empty_pod_matches;
use super::reader::Field;
use super::taints::{TaintForm, TolerationForm};
use super::{PodMatch, Section, Source};
use crate::model::{Taint, Toleration};

/// What happens to a request that breaks a guard, or whose Namespace cannot be read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Enforcement {
    #[default]
    Deny,
    Warn,
}

const ACTION: Choice<Enforcement> = Choice(&[("deny", Enforcement::Deny), ("warn", Enforcement::Warn)]);

keys! {
    /// A taint that only some Pods may tolerate.
    pub struct ReservedTaint<'a> {
        "taint" => taint: Taint<'a>
            as Required(TaintForm::Reserved, "a taint, such as CriticalAddonsOnly=true:NoSchedule");
        "allow" => allow: Vec<PodMatch<'a>> as list(map());
        "action" => action: Enforcement as ACTION;
    } with {
        source: Source<'a>,
    }
}

impl<'a> Map<'a> for ReservedTaint<'a> {
    fn finish(&mut self, field: &Field<'a, '_>) {
        self.source = Source { section: Section::ReservedTaints, index: Some(field.index()), name: None };
    }
}

keys! {
    /// A whitelist of tolerations that a tenant cannot edit.
    pub struct AllowedTolerations<'a> {
        "match" => matcher: PodMatch<'a> as map();
        "exclude" => exclude: Vec<PodMatch<'a>> as non_empty_pod_matches();
        "tolerations" => tolerations: Vec<Toleration<'a>>
            as Required(comma_list(TolerationForm::InSettings), "the tolerations to allow, or [] for none");
        "action" => action: Enforcement as ACTION;
    } with {
        source: Source<'a>,
    }
}

impl<'a> Map<'a> for AllowedTolerations<'a> {
    fn finish(&mut self, field: &Field<'a, '_>) {
        self.source = Source { section: Section::AllowedTolerations, index: Some(field.index()), name: None };
    }
}
