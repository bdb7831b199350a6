//! The ways in which a field changes. Paths have dots between their keys.

use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::Remark;

pub enum Rule {
    Move(&'static str, &'static str),
    Duplicate(&'static str, &'static str),
    /// Moves a duration, which becomes whole seconds.
    Seconds(&'static str, &'static str),
    /// Moves a switch, which now means the opposite.
    Invert(&'static str, &'static str),
    /// A map of flags becomes a list of names and values.
    Arguments(&'static str),
    /// Keeps of a reference its kind, its name, and so much of its `apiVersion`.
    Reference(&'static str, Version),
    /// Drops what says nothing in `v1beta2`.
    Forget(&'static str),
    /// Drops what `v1beta2` cannot say, and tells why.
    Lose(&'static str, &'static str),
    /// Drops what `v1beta1` took for unset. `v1beta2` refuses it, or takes it for a change.
    Prune,
    /// For an object, or for each item of a list.
    Within(&'static str, &'static [Rule]),
    All(&'static [Rule]),
}

pub enum Version {
    Group,
    Whole,
}

pub struct Run {
    /// The object's.
    pub namespace: Value,
    pub losses: Vec<Remark>,
}

impl Run {
    /// `place` is the path of `object`, with a dot at its end.
    pub fn apply(&mut self, rules: &[Rule], object: &mut Value, place: &str) -> Result<(), Remark> {
        rules.iter().try_for_each(|rule| self.follow(rule, object, place))
    }

    fn follow(&mut self, rule: &Rule, object: &mut Value, place: &str) -> Result<(), Remark> {
        let remark = |path: &str, matter| Remark { field: format!("{place}{path}"), matter };
        let mut carry = |from, to, change: &dyn Fn(Value) -> Result<Value, &'static str>| {
            let Some(value) = take(object, from) else { return Ok(()) };
            let value = change(value).map_err(|matter| remark(from, matter))?;
            put(object, to, value).ok_or_else(|| remark(to, "something else is in its way"))
        };
        match *rule {
            Rule::Move(from, to) => carry(from, to, &Ok)?,
            Rule::Seconds(from, to) => {
                carry(from, to, &|it| seconds(&it).ok_or("it is no duration"))?
            }
            Rule::Invert(from, to) => carry(from, to, &|it| {
                Ok((!it.as_bool().ok_or("it is neither true nor false")?).into())
            })?,
            Rule::Arguments(path) => carry(path, path, &|it| arguments(it).ok_or("it is no map"))?,
            Rule::Duplicate(from, to) => {
                if let Some(value) = find(object, from).cloned() {
                    put(object, to, value)
                        .ok_or_else(|| remark(to, "something else is in its way"))?
                }
            }
            Rule::Reference(path, ref version) => {
                let Some(old) = find(object, path) else { return Ok(()) };
                if old["namespace"].is_string()
                    && self.namespace.is_string()
                    && old["namespace"] != self.namespace
                {
                    let matter = "a reference now leads into the object's own namespace";
                    self.losses.push(remark(&format!("{path}.namespace"), matter));
                }
                let whole =
                    old["apiVersion"].as_str().ok_or(remark(path, "it has no apiVersion"))?;
                let (key, kept) = match version {
                    Version::Group => ("apiGroup", whole.split('/').next().unwrap_or_default()),
                    Version::Whole => ("apiVersion", whole),
                };
                *old = json!({key: kept, "kind": old["kind"], "name": old["name"]});
            }
            Rule::Forget(path) => drop(take(object, path)),
            Rule::Lose(path, why) => self
                .losses
                .extend(take(object, path).filter(|it| !is_empty(it)).map(|_| remark(path, why))),
            Rule::Prune => prune(object),
            Rule::Within(path, rules) => match find(object, path) {
                Some(Value::Array(items)) => {
                    for (index, item) in items.iter_mut().enumerate() {
                        self.apply(rules, item, &format!("{place}{path}[{index}]."))?;
                    }
                }
                Some(inner) => self.apply(rules, inner, &format!("{place}{path}."))?,
                None => {}
            },
            Rule::All(rules) => self.apply(rules, object, place)?,
        }
        Ok(())
    }
}

fn find<'a>(object: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    path.split('.').try_fold(object, |inner, key| inner.get_mut(key)).filter(|it| !it.is_null())
}

/// Also removes the objects that this leaves empty.
pub fn take(object: &mut Value, path: &str) -> Option<Value> {
    let fields = object.as_object_mut()?;
    let Some((key, rest)) = path.split_once('.') else {
        return fields.shift_remove(path).filter(|it| !it.is_null());
    };
    let taken = take(fields.get_mut(key)?, rest);
    if is_empty(&fields[key]) {
        fields.shift_remove(key);
    }
    taken
}

fn put(object: &mut Value, path: &str, value: Value) -> Option<()> {
    let place = path.split('.').try_fold(object, |inner, key| {
        (inner.is_null() || inner.is_object()).then(|| &mut inner[key])
    })?;
    *place = value;
    Some(())
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || *value == json!({}) || *value == json!([])
}

fn prune(value: &mut Value) {
    let is_set = |key: &String, inner: &mut Value| match key.as_str() {
        // Users' own text, and what means something even when it is empty.
        "value" | "labels" | "annotations" | "selector" | "taints" => !inner.is_null(),
        "readOnly" | "append" if *inner == false => false,
        "port" | "bindPort" | "apiServerPort" | "certificatesExpiryDays" if *inner == 0 => false,
        key => {
            prune(inner);
            let may_be_empty = ["controlPlane", "spec"].contains(&key) && inner.is_object();
            may_be_empty || !is_empty(inner) && *inner != ""
        }
    };
    match value {
        Value::Array(items) => items.iter_mut().for_each(prune),
        Value::Object(fields) => fields.retain(is_set),
        _ => {}
    }
}

/// Rounded down, as Cluster API does, but never to zero, which means no limit.
fn seconds(duration: &Value) -> Option<Value> {
    let duration = match duration.as_str()? {
        "0" => SignedDuration::ZERO,
        text => text.parse().ok()?,
    };
    Some(duration.as_secs().clamp(duration.is_positive().into(), i32::MAX.into()).into())
}

/// In the order of their names, as Cluster API has them. Any other would roll the Machines.
fn arguments(flags: Value) -> Option<Value> {
    let Value::Object(mut flags) = flags else { return None };
    flags.retain(|_, value| !value.is_null());
    flags.sort_keys();
    Some(flags.into_iter().map(|(name, value)| json!({"name": name, "value": value})).collect())
}
