//! Generates the gRPC code. `protox` parses the schema, so no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["externalscaler.proto"], ["proto"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("externalscaler.bin"), descriptors.encode_to_vec())?;
    // Each module that includes the code says what its `Codec` is.
    tonic_prost_build::configure()
        .btree_map(".")
        .codec_path("super::Codec")
        .compile_fds(descriptors)?;
    Ok(())
}
