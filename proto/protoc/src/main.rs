//! Stands in for the one call that prost-build makes to protoc, so that none has to be installed:
//! `protoc --include_imports --include_source_info -o OUT -I DIR... FILE...`.

use std::{env, error::Error, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let (mut output, mut includes, mut files) = (None, Vec::new(), Vec::new());
    let mut arguments = env::args().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--include_imports" | "--include_source_info" => {}
            "-o" => output = arguments.next(),
            "-I" => includes.extend(arguments.next()),
            flag if flag.starts_with('-') => return Err(format!("unknown flag {flag}").into()),
            _ => files.push(argument),
        }
    }
    let descriptors = protox::Compiler::new(includes)?
        .include_imports(true)
        .include_source_info(true)
        .open_files(files)?
        .encode_file_descriptor_set();
    Ok(fs::write(output.ok_or("-o is missing")?, descriptors)?)
}
