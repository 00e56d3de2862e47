//! An edited document reads as what was wanted. The input is a document, a line of ===, and what it is to become.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    // Each seed is one line, so its line breaks are escaped.
    let text = text.replace("\\n", "\n");
    let (text, wanted) = text.split_once("===").unwrap_or((&text, "a: [1]"));
    let (Ok(documents), Ok(wanted)) = (kube_yaml::documents(text), kube_yaml::from_str(wanted)) else { return };
    // kubectl, and so our reader, takes a whole number that is written as a float for a whole number.
    if let (Some(document), true) = (documents.first(), wanted.is_object() && !wanted.to_string().contains(['.', 'e']))
    {
        assert_eq!(kube_yaml::from_str(&kube_yaml::edit(text, document, &wanted)), Ok(wanted));
    }
});
