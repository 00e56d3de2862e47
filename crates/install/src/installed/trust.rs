//! Decides whether an object that a tenant could have written belongs to an installation.
//!
//! A tenant can give any label and annotation to an object in their namespace, and can often create a Namespace. Such
//! an object is ours only if a cluster-wide object of ours says so, and nothing is ever read from it.

use std::collections::BTreeSet;

use ring::digest::{SHA256, digest};

use super::Record;
use crate::resource::Resource;
use crate::{Target, token};

/// An annotation on the controller's ClusterRole. It holds the UID of the Namespace that `apply` created. Until that
/// UID is known, it holds the hash of the Namespace's token.
pub const CLAIM: &str = "taints-and-tolerations/namespace";
/// An annotation on the controller's Namespace. It holds a random text that nobody could know before the Namespace
/// existed.
pub const TOKEN: &str = "taints-and-tolerations/token";

pub fn claim_by_token(token: &str) -> String {
    format!("sha256:{}", token::hex(digest(&SHA256, token.as_bytes()).as_ref()))
}

pub(super) fn tenant_can_write(object: &Resource) -> bool {
    object.is_namespace() || !object.metadata.namespace.is_empty()
}

/// The namespace and name of each controller or waker that the installation has, or had.
pub(super) fn helper_locations(name: &str, records: &[Record], trusted: &[Resource]) -> BTreeSet<(String, String)> {
    let mut places = BTreeSet::new();
    for object in trusted {
        let subjects = object.binding().into_iter().flat_map(|it| &it.subjects);
        places.extend(subjects.map(|subject| (subject.namespace.clone(), object.metadata.name.clone())));
    }
    for target in records.iter().filter_map(|it| Target::new(name, it.engine, it.loaded.clone()).ok()) {
        let helper = target.helper_name().map(|helper| (target.with(|it| it.helper_namespace()), helper));
        places.extend(helper);
    }
    places
}

/// Whether this very Namespace was created for the controller whose ClusterRole has the same name.
pub(super) fn is_claimed(Resource { metadata: namespace, .. }: &Resource, trusted: &[Resource]) -> bool {
    let roles = trusted.iter().filter(|it| it.is_role()).map(|it| &it.metadata);
    roles.filter(|role| role.name == namespace.name).any(|role| match role.annotation(CLAIM) {
        // `manifests` and an earlier release leave no claim. Both write the Namespace before the ClusterRole.
        "" => role.last_applied().max(role.creation_timestamp) >= namespace.creation_timestamp,
        claim => claim == namespace.uid || claim == claim_by_token(namespace.annotation(TOKEN)),
    })
}
