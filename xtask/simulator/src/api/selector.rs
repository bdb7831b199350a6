//! Label and field selectors, as they are written in a query.

use serde_json::Value;

#[derive(Clone)]
pub struct Selector {
    labels: Vec<Requirement>,
    fields: Vec<Requirement>,
}

#[derive(Clone)]
struct Requirement {
    key: String,
    /// None asks only for presence.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Selector {
    pub fn parse(labels: &str, fields: &str) -> Self {
        Self { labels: requirements(labels), fields: requirements(fields) }
    }

    pub fn matches(&self, object: &Value) -> bool {
        let label = |key: &str| object["metadata"]["labels"][key].as_str();
        let field = |path: &str| {
            path.split('.').fold(object, |value, name| &value[name]).as_str().or(Some(""))
        };
        self.labels.iter().all(|it| it.holds(label(&it.key)))
            && self.fields.iter().all(|it| it.holds(field(&it.key)))
    }
}

impl Requirement {
    fn parse(text: &str) -> Self {
        let operators =
            [(" notin ", true), (" in ", false), ("!=", true), ("==", false), ("=", false)];
        match operators
            .into_iter()
            .find_map(|(operator, negated)| Some((text.split_once(operator)?, negated)))
        {
            Some(((key, values), negated)) => {
                let values = values
                    .trim()
                    .trim_matches(['(', ')'])
                    .split(',')
                    .map(|value| value.trim().into());
                Self { key: key.trim().into(), values: Some(values.collect()), negated }
            }
            None => Self {
                key: text.trim_start_matches('!').into(),
                values: None,
                negated: text.starts_with('!'),
            },
        }
    }

    fn holds(&self, actual: Option<&str>) -> bool {
        let allowed = |actual| {
            self.values.as_ref().is_none_or(|values| values.iter().any(|value| value == actual))
        };
        actual.is_some_and(allowed) != self.negated
    }
}

fn requirements(text: &str) -> Vec<Requirement> {
    let mut in_set = false;
    let terms = text.split(|c| {
        in_set = c == '(' || (in_set && c != ')');
        c == ',' && !in_set
    });
    terms.map(str::trim).filter(|term| !term.is_empty()).map(Requirement::parse).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_operator_is_understood() {
        let pod = json!({"metadata": {"labels": {"a": "1", "b": ""}}, "spec": {"nodeName": "n"}});
        for labels in ["", "a=1,b", "a in (2, 1),!c", "a notin (2,3),c!=1", "b=="] {
            assert!(Selector::parse(labels, "spec.nodeName=n").matches(&pod), "{labels}");
        }
        for (labels, fields) in
            [("a=2", ""), ("c", ""), ("!b", ""), ("a notin (1)", ""), ("", "spec.nodeName=")]
        {
            assert!(!Selector::parse(labels, fields).matches(&pod), "{labels} {fields}");
        }
    }
}
