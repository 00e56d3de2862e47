//! The engine: wasmi, which builds in a fraction of wasmtime's time and starts without compiling.

use anyhow::{Context, Result};
use wasmi::{Caller, Config, Engine, Error, Extern, Linker, Module, Store, Val};

use crate::abi::{ENTRY_POINT, Exchange, INITIALISERS};

/// Replaces policy-server's timeout, so that a module with an endless loop is stopped.
const FUEL: u64 = 50_000_000_000;

pub(crate) struct Interpreter {
    module: Module,
    linker: Linker<Exchange>,
}

impl Interpreter {
    pub fn new(wasm: &[u8]) -> Result<Self> {
        let engine = Engine::new(Config::default().consume_fuel(true));
        let module = Module::new(&engine, wasm).context("not a WebAssembly module")?;
        module.get_export(ENTRY_POINT).context("not a waPC policy: it does not export __guest_call")?;
        let mut linker = Linker::new(&engine);
        for import in module.imports() {
            let Some(signature) = import.ty().func() else { continue };
            let name = import.name().to_owned();
            linker.func_new(import.module(), import.name(), signature.clone(), move |caller, arguments, results| {
                results.fill(Val::I32(serve(caller, &name, arguments).map_err(|error| Error::new(error.to_string()))?));
                Ok(())
            })?;
        }
        Ok(Self { module, linker })
    }

    pub fn custom_section(&self, name: &str) -> Option<&[u8]> {
        self.module.custom_sections().find(|section| section.name() == name).map(|section| section.data())
    }

    pub fn call(&self, exchange: Exchange) -> Result<Vec<u8>> {
        let arguments = exchange.arguments()?;
        let mut store = Store::new(self.module.engine(), exchange);
        store.set_fuel(FUEL)?;
        let instance = self.linker.instantiate_and_start(&mut store, &self.module)?;
        for name in INITIALISERS {
            if let Some(initialise) = instance.get_func(&store, name) {
                initialise.call(&mut store, &[], &mut [])?;
            }
        }
        let entry_point = instance.get_typed_func::<(i32, i32), i32>(&store, ENTRY_POINT)?;
        let status = entry_point.call(&mut store, arguments).context("the policy trapped")?;
        store.into_data().finish(status)
    }
}

fn serve(mut caller: Caller<'_, Exchange>, name: &str, arguments: &[Val]) -> Result<i32> {
    let memory = caller.get_export("memory").and_then(Extern::into_memory).context("the module exports no memory")?;
    let (memory, exchange) = memory.data_and_store_mut(&mut caller);
    let arguments: Vec<_> = arguments.iter().map(|value| value.i32().unwrap_or_default().cast_unsigned()).collect();
    exchange.import(name, &arguments, memory)
}
