use anyhow::{Result, anyhow};
use policy_core::{Arena, Json, Settings};
use policy_engines::record;
use serde_json::{Value, json};

/// Settings, and the options for installing them.
#[derive(Clone)]
pub struct Loaded {
    pub settings: Value,
    /// The chart's values other than `pods` and `nodes`. When several sources set a value, the last source wins, except
    /// that excluded namespaces are combined.
    pub chart_values: Value,
}

impl Default for Loaded {
    fn default() -> Self {
        Self { settings: json!({}), chart_values: json!({}) }
    }
}

impl Loaded {
    pub fn from_values(values: &Value) -> Self {
        let mut settings = json!({});
        json_patch::merge(&mut settings, &json!({"pods": values["pods"], "nodes": values["nodes"]}));
        Self { settings, chart_values: record::changed_options(values) }
    }

    pub fn mode(&self) -> &'static str {
        if self.is_monitor() { "monitor" } else { "protect" }
    }

    pub fn is_monitor(&self) -> bool {
        self.chart_values["mode"] == "monitor"
    }

    pub fn has_image(&self) -> bool {
        self.chart_values["image"].as_str().is_some_and(|image| !image.is_empty())
    }

    /// Returns the settings and the options together, as a values file for the chart.
    pub fn values(&self) -> Value {
        let mut values = self.settings.clone();
        json_patch::merge(&mut values, &self.chart_values);
        values
    }

    pub fn read<'a>(&self, arena: &'a Arena) -> Result<Settings<'a>> {
        Settings::read(Json::from_value(&self.settings, arena)?).map_err(|errors| {
            anyhow!(
                "this version of `kubectl placement` cannot read the settings: {}. If the settings are already \
                 installed, use the version of the plugin that matches the installed policy",
                errors[0]
            )
        })
    }

    pub fn excluded_namespaces(&self) -> Vec<String> {
        let names = self.chart_values["excludeNamespaces"].as_array().into_iter().flatten();
        names.filter_map(Value::as_str).map(str::to_owned).collect()
    }
}
