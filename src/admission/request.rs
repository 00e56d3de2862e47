use crate::json::Json;
use crate::model::{Request, Unreadable, unreadable};

/// `None` for an operation that changes no object.
pub(super) fn read(request: Option<Json<'_>>) -> Result<Option<Request<'_>>, Unreadable> {
    let [operation, kind, namespace, subresource, user_info, object, old_object] =
        unreadable::required_object(request, "request")?.pick([
            "operation",
            "kind",
            "namespace",
            "subResource",
            "userInfo",
            "object",
            "oldObject",
        ]);
    let is_update = match unreadable::text(operation, "request.operation")? {
        "CREATE" => false,
        "UPDATE" => true,
        "" => return Err(Unreadable::new("request.operation", "is missing")),
        _ => return Ok(None),
    };
    // The audit scanner puts the kind in `resource`, so only `kind` can be trusted.
    let [group, kind] = unreadable::required_object(kind, "request.kind")?.pick(["group", "kind"]);
    Ok(Some(Request {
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
