//! Go templates, as in files whose `contentFormat` is `Template` and in `machineNaming`.

use gotmpl::{Template, TemplateError, Value, tmap};

const OUTPUT_LIMIT: usize = 1 << 20;
const LOOP_LIMIT: u64 = 10_000;
/// A few lines that feed these their own output would exhaust the daemon's memory.
const GROWING: [&str; 6] = ["print", "printf", "println", "html", "js", "urlquery"];

/// The error completes "the template ...", and does not quote it, as it may be from a Secret.
fn render(text: &str, data: &Value) -> Result<String, String> {
    let refuse = |template: Template, name: &'static str| {
        template.func(name, move |_| Err(TemplateError::UndefinedFunction(name.into())))
    };
    let template = GROWING.into_iter().fold(Template::new(""), refuse);
    let template = template.func("trimSuffix", |arguments| match arguments {
        [Value::String(suffix), Value::String(text)] => {
            Ok(Value::String(text.strip_suffix(&**suffix).unwrap_or(text).into()))
        }
        _ => Err(TemplateError::UndefinedFunction("trimSuffix on anything but two texts".into())),
    });
    let template = template.max_range_iters(LOOP_LIMIT).parse(text).map_err(problem)?;
    if !template.templates().is_empty() {
        return Err("uses define or block, which Slipway does not support".into());
    }
    let mut output = std::io::Cursor::new(vec![0; OUTPUT_LIMIT].into_boxed_slice());
    template.execute(&mut output, data).map_err(problem)?;
    Ok(String::from_utf8_lossy(&output.get_ref()[..output.position() as usize]).into())
}

pub(crate) fn file(text: &str, control_plane_version: Option<&str>) -> Result<String, String> {
    let data = match control_plane_version {
        Some(version) => tmap! { "controlPlane" => tmap! { "version" => version } },
        None => tmap! {},
    };
    render(text, &data)
}

/// `parent` is the variable that stands for the Machine's owner, and that owner's name.
pub fn machine_name(
    text: &str,
    cluster: &str,
    (variable, parent): (&str, &str),
    random: &str,
) -> Result<String, String> {
    let named = |name: &str| tmap! { "name" => name };
    render(
        text,
        &tmap! { "cluster" => named(cluster), variable => named(parent), "random" => random },
    )
}

fn problem(error: TemplateError) -> String {
    match error {
        TemplateError::Lex { line, .. } | TemplateError::Parse { line, .. } => {
            format!("has a mistake in line {line}")
        }
        TemplateError::UndefinedFunction(name) => {
            format!("calls {name}, which Slipway does not support")
        }
        TemplateError::RangeIterLimit => format!("loops more than {LOOP_LIMIT} times"),
        TemplateError::Io(_) | TemplateError::Write => "gives more than 1 MiB".into(),
        _ => "cannot be evaluated with the variables that there are".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_control_planes_version_is_there_if_it_has_one() {
        let text = "{{ with .controlPlane }}{{ slice .version 1 }}{{ else }}none{{ end -}} \n!";
        assert_eq!(file(text, Some("v1.34.3")).unwrap(), "1.34.3!");
        assert_eq!(file(text, None).unwrap(), "none!");
    }

    #[test]
    fn a_template_cannot_exhaust_the_daemon_and_is_not_quoted() {
        for (text, problem) in [
            ("{{ $a := 1 }}{{ range 99 }}{{ $a = print $a $a }}{{ end }}", "calls print,"),
            (r#"{{ define "a" }}{{ template "a" }}{{ end }}"#, "uses define"),
            ("{{ range 999 }}{{ range 999 }}{{ end }}{{ end }}", "loops more"),
            (&format!("{{{{ range 9999 }}}}{:200}{{{{ end }}}}", ""), "gives more"),
            ("\n{{ 'hunter2 }}", "has a mistake in line 2"),
        ] {
            let error = file(text, None).unwrap_err();
            assert!(error.starts_with(problem) && !error.contains("hunter2"), "{error}");
        }
    }
}
