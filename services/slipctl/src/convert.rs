//! `slipctl convert`.

use std::{fs, io, path::Path};

use anyhow::{Context, anyhow};
use serde_json::{Value, json};

use crate::Output;

/// Tells on standard error what is not carried over.
pub fn run(file: &Path, output: Output) -> anyhow::Result<String> {
    let text = if file == Path::new("-") {
        io::read_to_string(io::stdin())
    } else {
        fs::read_to_string(file)
    };
    let text = text.with_context(|| format!("cannot read {}", file.display()))?;
    let (converted, losses) = convert(&text, output).with_context(|| file.display().to_string())?;
    losses.iter().for_each(|loss| eprintln!("slipctl: not carried over: {loss}"));
    Ok(converted)
}

/// A document that needs no change keeps its text, comments included.
fn convert(text: &str, output: Output) -> anyhow::Result<(String, Vec<String>)> {
    let (mut texts, mut objects, mut losses, mut first_line) =
        (Vec::new(), Vec::new(), Vec::new(), 0);
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let lines: Vec<_> = text.lines().collect();
    let is_marker =
        |line: &str| line == "---" || line.starts_with("--- ") || line.starts_with("---\t");
    for lines in lines.chunk_by(|_, next| !is_marker(next)) {
        let original = lines.join("\n") + "\n";
        let mut document = parse(&original, first_line)?;
        first_line += lines.len() as u64;
        let is_list = document["kind"] == "List" && document["items"].is_array();
        let members = match &mut document {
            Value::Object(fields) if is_list => {
                fields["items"].as_array_mut().map_or(&mut [][..], |it| it)
            }
            other => std::slice::from_mut(other),
        };
        let mut is_changed = false;
        for object in members.iter_mut().filter(|it| !it.is_null()) {
            let word = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let title = format!("{} {}", word(&object["kind"]), word(&object["metadata"]["name"]));
            let outcome = slipway_convert::convert(object).context(title.clone())?;
            losses.extend(outcome.losses.iter().map(|loss| format!("{title}: {loss}")));
            is_changed |= outcome.converted;
            objects.push(object.clone());
        }
        texts.push(if is_changed {
            format!("---\n{}", serde_saphyr::to_string(&document)?)
        } else {
            original
        });
    }
    let converted = match output {
        Output::Json => {
            format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": objects}))
        }
        // Printing puts the last line's end back.
        Output::Table => texts.concat().strip_suffix('\n').unwrap_or_default().into(),
    };
    Ok((converted, losses))
}

/// As Kubernetes reads YAML. An error never quotes the text, which may be a Secret's.
fn parse(document: &str, first_line: u64) -> anyhow::Result<Value> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
    };
    let mut parsed =
        serde_saphyr::from_multiple_with_options(document, options).map_err(|error| {
            anyhow!(
                "line {} cannot be read as YAML",
                first_line + error.location().map_or(1, |it| it.line())
            )
        })?;
    anyhow::ensure!(
        parsed.len() <= 1,
        "a document after line {first_line} does not begin with ---"
    );
    Ok(parsed.pop().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "apiVersion: bootstrap.cluster.x-k8s.io/v1beta1\nkind: KubeadmConfig\n\
        metadata: {name: it}\n";

    #[test]
    fn other_documents_keep_their_text_and_losses_are_named() {
        let other = "# mine\nkind: Secret # too\n";
        let text = format!(
            "\u{feff}{other}---\n--- # old\n{CONFIG}spec: {{useExperimentalRetryJoin: true}}\n"
        );
        let (converted, losses) = convert(&text.replace('\n', "\r\n"), Output::Table).unwrap();
        assert!(converted.starts_with(other) && converted.contains("/v1beta2\n"), "{converted}");
        assert_eq!(
            losses,
            ["KubeadmConfig it: spec.useExperimentalRetryJoin: kubeadm now retries by itself"]
        );
        let broken =
            convert(&format!("{other}---\nkey: \"hunter2\" x\n"), Output::Table).unwrap_err();
        assert_eq!(broken.to_string(), "line 4 cannot be read as YAML");
    }

    #[test]
    fn text_stays_text() {
        let words = [
            "0644",
            "yes",
            "y",
            "1e3",
            "1_000",
            "0x1F",
            "~",
            "a\n\n",
            " a\n\tb\n---\n",
            "{{ a }}",
            "a\r\n",
        ];
        for word in words {
            let text = format!("{CONFIG}spec: {}", json!({"preKubeadmCommands": [word]}));
            let converted = convert(&text, Output::Table).unwrap().0 + "\n";
            assert_eq!(
                parse(&converted, 0).unwrap()["spec"]["preKubeadmCommands"][0],
                word,
                "{converted}"
            );
        }
    }
}
