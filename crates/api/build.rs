//! Generates the protocol with `protox`, so that a build needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

const PROTO_ROOT: &str = "../../proto";
const SERVICES: [&str; 3] =
    ["rewake/v1/admission.proto", "rewake/v1/runner.proto", "rewake/v1/recovery.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed={PROTO_ROOT}");
    let mut compiler = protox::Compiler::new([PROTO_ROOT])?;
    compiler.include_imports(true).include_source_info(true).open_files(SERVICES)?;

    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;

    // The state machine keeps these in its snapshot.
    let in_snapshot = [
        "Caller",
        "CompactionCause",
        "Delegation",
        "Delivery",
        "Error",
        "Gap",
        "ModelRef",
        "Outcome",
        "RequestKind",
        "Source",
    ];
    let mut builder = tonic_prost_build::configure()
        .codec_path("crate::codec::Bounded")
        .btree_map(".")
        .bytes(".rewake.v1.File.data");
    for name in in_snapshot {
        builder = builder
            .type_attribute(format!(".rewake.v1.{name}"), "#[derive(serde::Serialize, serde::Deserialize)]");
    }
    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names();
    builder.compile_fds_with_config(compiler.file_descriptor_set(), config)?;
    Ok(())
}
