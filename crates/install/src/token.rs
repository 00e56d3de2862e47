//! Random tokens that nobody can guess.

use anyhow::{Result, anyhow};
use ring::rand::{SystemRandom, generate};

pub fn random() -> Result<String> {
    let random = generate::<[u8; 16]>(&SystemRandom::new())
        .map_err(|_| anyhow!("cannot get random numbers from the operating system"))?;
    Ok(hex(&random.expose()))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
