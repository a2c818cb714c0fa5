//! Planning the jobs that a sealed model allows, and signing their protected programs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tightfit_graph::{Graph, States};
use tightfit_trusted::Terms;

use super::binding::SealedJob;
use super::{Seal, SealedFileWriter};
use crate::evaluate::Exam;
use crate::job::{Blueprint, Booking, Diet, Machine, Network, Shapes, Signed, Tables};
use crate::run::Forward;
use crate::train::{Besides, Lesson, Settings};
use crate::{Error, Inference, Resources, Result, Size};

/// What a job does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Purpose {
    Run,
    Evaluate,
    Train,
}

/// Builds each job as its command would, so that the device arrives at the same protected part.
pub(super) struct Signer<'a> {
    pub network: &'a mut Network,
    pub resources: Resources,
    pub shapes: &'a Shapes,
    pub terms: Terms,
    pub file: &'a mut SealedFileWriter,
    pub allowed: Allowed,
}

/// The jobs so far.
#[derive(Default)]
pub(super) struct Allowed {
    /// Made with the first job, which has all the layers that any has.
    pub seal: Option<Seal>,
    /// The model's tensors that any of them uses.
    pub states: States,
    /// Whether each of those is protected.
    pub secret: Vec<bool>,
}

/// A job that is ready to be planned.
struct Job {
    purpose: Purpose,
    command: String,
    batch: usize,
    graphs: Vec<Graph>,
    states: States,
    tables: Tables,
}

impl Signer<'_> {
    /// Training with and without validation. Its settings become the model's own.
    pub(super) fn allow_training(&mut self, settings: &Settings) -> Result<()> {
        let flags = settings.flags(&self.network.recipe, Purpose::Train)?;
        for (validation, more) in [(None, ""), (Some(self.shapes), " --val DATA")] {
            let Lesson { graphs, states, tables, trained, .. } = Lesson::new(
                self.network,
                self.shapes,
                Besides::validation(validation),
                settings,
                &self.resources,
            )?;
            settings.become_own(&mut self.network.recipe, &states, &trained);
            let (command, batch) = (format!("train{flags}{more}"), settings.batch);
            self.add(Job { purpose: Purpose::Train, command, batch, graphs, states, tables })?;
        }
        Ok(())
    }

    pub(super) fn allow_scoring(
        &mut self,
        settings: &Settings,
        inference: &Inference,
    ) -> Result<()> {
        let (criterion, batch) = (settings.criterion.clone().for_scoring(), inference.batch);
        let Exam { graphs, states, tables, .. } =
            Exam::new(self.network, self.shapes, &criterion, inference, &self.resources)?;
        let flags = settings.flags(&self.network.recipe, Purpose::Evaluate)?;
        let command = format!("eval --batch {batch}{flags}");
        self.add(Job { purpose: Purpose::Evaluate, command, batch, graphs, states, tables })
    }

    pub(super) fn allow_running(&mut self, batch: usize) -> Result<()> {
        let Forward { graphs, states, tables, .. } =
            Forward::new(self.network, self.shapes, batch, &self.resources)?;
        let command = format!("run --batch {batch}");
        self.add(Job { purpose: Purpose::Run, command, batch, graphs, states, tables })
    }

    fn add(&mut self, job: Job) -> Result<()> {
        let Job { purpose, command, batch, graphs, states, tables } = job;
        let protection = &mut self.resources.protection;
        let seal = match &mut self.allowed.seal {
            Some(seal) => seal,
            none => {
                let first = (&graphs[0].layers[..], &states);
                let seal = Seal::new(self.terms.clone(), self.network, protection, first)?;
                protection.seal = Some(Arc::new(seal.clone()));
                none.insert(seal)
            }
        };
        let machine = Machine::find(&self.resources, None)?;
        let blueprint = Blueprint {
            data: Diet::labelled(self.shapes),
            ..Blueprint::new(self.network, machine, (graphs, states, tables), batch)
        };
        let fitted = blueprint
            .fit(&self.resources, None)
            .map_err(|cause| Error::new(cause.kind(), format!("for `{command}`, {cause}")))?;
        let enclave = fitted.parts.booked.iter().find(|part| part.is_secret);
        let Booking { signed, peak, .. } = &enclave.expect("layers are protected").booking;
        let Signed { digest, bytes } = signed.as_ref().expect("the key is given");

        for (id, state) in fitted.states.iter().filter(|(_, state)| state.role.is_of_model()) {
            let own = self.allowed.states.intern(state.clone()).index();
            self.allowed.secret.resize(self.allowed.states.iter().len(), false);
            self.allowed.secret[own] |= fitted.parts.is_secret(fitted.parts.home(id).0);
        }
        let command = format!("{command}, in {} of secure memory", Size(*peak));
        let programs = self.file.add_programs(bytes)?;
        seal.jobs.push(SealedJob { purpose, batch, command, digest: *digest, programs });
        Ok(())
    }
}
