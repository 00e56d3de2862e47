use super::{Unreadable, unreadable};
use crate::json::Json;

/// The parts of a CREATE or UPDATE admission request that decisions depend on.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub group: &'a str,
    pub kind: &'a str,
    pub namespace: &'a str,
    pub subresource: &'a str,
    pub is_update: bool,
    pub user_info: Option<Json<'a>>,
    pub object: Option<Json<'a>>,
    pub old_object: Option<Json<'a>>,
}

impl<'a> Request<'a> {
    pub fn object(&self) -> Result<Json<'a>, Unreadable> {
        unreadable::required_object(self.object, "object")
    }

    /// `None` on CREATE.
    pub fn old_object(&self) -> Result<Option<Json<'a>>, Unreadable> {
        self.is_update.then(|| unreadable::required_object(self.old_object, "oldObject")).transpose()
    }

    pub fn is_from_kubelet(&self) -> bool {
        let groups = self.user_info.and_then(|user| user.get("groups"));
        groups.is_some_and(|groups| groups.items().any(|group| group.as_str() == Some("system:nodes")))
    }
}
