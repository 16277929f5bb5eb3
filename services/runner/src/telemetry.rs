//! What a runner measures: its slots, its memory, and each model request.

use std::{future::ready, sync::Arc};

use rewake_common::telemetry::{ModelCall, Reading, read_on_scrape};
use rewake_providers::{Completion, Failure, Fragment, Request};

use crate::{Runner, asking::Asking};

impl Runner {
    pub(crate) fn report_capacity(self: &Arc<Self>, budget: u64) {
        let (runner, slots) = (Arc::downgrade(self), self.config.runner.max_sessions);
        read_on_scrape(move || {
            let taken = runner.upgrade().map_or(0, |runner| slots - runner.slots.free());
            let held = runner.upgrade().map_or(0, |runner| runner.slots.held_bytes() + runner.warm.bytes());
            ready(vec![
                Reading {
                    name: "rewake_runner_sessions",
                    help: "Sessions on this runner",
                    value: taken as f64,
                },
                Reading { name: "rewake_runner_slots", help: "The most that it takes", value: slots as f64 },
                Reading {
                    name: "rewake_runner_memory_bytes",
                    help: "Memory that is set aside for sessions",
                    value: held as f64,
                },
                Reading {
                    name: "rewake_runner_memory_budget_bytes",
                    help: "The most that it sets aside",
                    value: budget as f64,
                },
            ])
        });
    }

    pub(crate) async fn measured_completion(
        &self,
        asking: &Asking,
        request: &Request<'_>,
        mut on_fragment: impl FnMut(Fragment<'_>) + Send,
    ) -> Result<Completion, Failure> {
        let mut call = ModelCall::start(&self.config, &asking.trace_parent, &asking.key, request.model);
        let mut observe = |fragment: Fragment<'_>| {
            call.saw_output();
            on_fragment(fragment);
        };
        let streamed = self.providers.completion(request, &mut observe).await;
        match &streamed {
            Ok(completion) => call.completed(completion.finish_reason, completion.usage),
            Err(failure) => call.failed(&failure.error, failure.usage),
        }
        streamed
    }
}
