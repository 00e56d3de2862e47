use crate::json::Json;
use crate::model::{StringMap, Unreadable, marks, unreadable};

/// The parts of a CREATE or UPDATE admission request that decisions depend on.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub group: &'a str,
    pub kind: &'a str,
    pub namespace: &'a str,
    pub subresource: &'a str,
    pub is_update: bool,
    user_info: Option<Json<'a>>,
    object: Option<Json<'a>>,
    old_object: Option<Json<'a>>,
}

impl<'a> Request<'a> {
    /// Reads the `request` of an AdmissionReview. `None` is an operation that changes no object.
    pub fn read(request: Option<Json<'a>>) -> Result<Option<Self>, Unreadable> {
        let keys = ["operation", "kind", "namespace", "subResource", "userInfo", "object", "oldObject"];
        let [operation, kind, namespace, subresource, user_info, object, old_object] =
            unreadable::required_object(request, "request")?.pick(keys);
        let is_update = match unreadable::text(operation, "request.operation")? {
            "CREATE" => false,
            "UPDATE" => true,
            "" => return Err(Unreadable::new("request.operation", "is missing")),
            _ => return Ok(None),
        };
        // Kubewarden's audit scanner puts the kind in `resource`, so only `kind` can be trusted.
        let [group, kind] = unreadable::required_object(kind, "request.kind")?.pick(["group", "kind"]);
        Ok(Some(Self {
            group: unreadable::text(group, "request.kind.group")?,
            kind: unreadable::text(kind, "request.kind.kind")?,
            namespace: unreadable::text(namespace, "request.namespace")?,
            subresource: unreadable::text(subresource, "request.subResource")?,
            is_update,
            user_info,
            object,
            old_object,
        }))
    }

    /// The creation of `object` by an ordinary user.
    pub fn create(group: &'a str, kind: &'a str, namespace: &'a str, object: Json<'a>) -> Self {
        let object = Some(object);
        Self { group, kind, namespace, subresource: "", is_update: false, user_info: None, object, old_object: None }
    }

    /// An UPDATE by an ordinary user that leaves `object` as it is.
    pub fn empty_update(group: &'a str, kind: &'a str, namespace: &'a str, object: Json<'a>) -> Self {
        Self { is_update: true, old_object: Some(object), ..Self::create(group, kind, namespace, object) }
    }

    pub(crate) fn is_for_node(&self) -> bool {
        matches!((self.group, self.kind, self.subresource), ("", "Node", "" | "status"))
    }

    pub(crate) fn object(&self) -> Result<Json<'a>, Unreadable> {
        unreadable::required_object(self.object, "object")
    }

    /// `None` on CREATE.
    pub(crate) fn old_object(&self) -> Result<Option<Json<'a>>, Unreadable> {
        self.is_update.then(|| unreadable::required_object(self.old_object, "oldObject")).transpose()
    }

    /// The Node's labels, if this is a status update of a Node that no gate has marked.
    ///
    /// A gate that does not match these labels cannot act on such a request, so its settings need not be read.
    pub(crate) fn labels_of_unmarked_status_update(&self) -> Option<StringMap<'a>> {
        let metadata = self.object().ok().filter(|_| self.subresource == "status")?.get("metadata")?;
        let [labels, annotations] = metadata.pick(["labels", "annotations"]);
        let is_marked = annotations
            .is_some_and(|all| all.pick([marks::WAITING_FOR, marks::CORDONED_BY]).iter().any(Option::is_some));
        let labels = StringMap::read(labels, "metadata.labels").ok()?;
        (!is_marked && !labels.had_key_with_prefix(marks::HELD_BY)).then_some(labels)
    }

    pub(crate) fn is_from_kubelet(&self) -> bool {
        let groups = self.user_info.and_then(|user| user.get("groups"));
        groups.is_some_and(|groups| groups.items().any(|group| group.as_str() == Some("system:nodes")))
    }
}
