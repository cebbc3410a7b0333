//! Opens a child's conversation: what its session is made from, and what its first message says.

use super::first_message::FirstMessage;
use super::host::{Reply, Setup};
use super::system_prompt::{TOOLLESS_PROMPT, own_section};
use super::{Child, Failure, Inherited};
use crate::base::fault::Fault;
use crate::base::record::Access;
use crate::base::threads::blocking;
use crate::budget::Prefix;
use crate::text::kind::NotText;
use crate::text::listed;

const NAMED_FILES: usize = 30;

impl Child {
    /// Creates the session and sends the first message.
    pub(super) async fn open(&self, prompt: &str) -> Result<Reply, Failure> {
        let (supervisor, node, spec) = (&self.supervisor, &self.node, &self.spec);
        let bare = node.tool_set.access == Access::None;
        let shown = node.context.clone().filter(|_| spec.show_context);
        let not_text = match shown.clone() {
            Some(context) if context.inline().is_some() => context.not_text(),
            Some(context) => blocking(move || Ok::<_, Fault>(context.not_text())).await?,
            None => None,
        };
        let (context, image) = match (shown, &not_text) {
            (Some(file), Some(NotText::Image { mime })) if bare && spec.model.takes_images => {
                (None, Some((file.file(&supervisor.config.scratch)?.to_owned(), *mime)))
            }
            (_, Some(NotText::Image { .. })) if bare => {
                let cause = format!("The context is an image, and {} takes none", spec.model.name());
                return Err(Fault::new(cause).with_fix("Choose another model.").into());
            }
            (_, Some(why)) if bare => {
                return Err(Fault::new(format!("The context cannot be sent: {why}")).into());
            }
            (None, _) | (_, Some(_)) => (None, None),
            (Some(context), None) if context.inline().is_some() || !bare => {
                (context.inline().map(str::to_owned), None)
            }
            (Some(context), None) => (Some(blocking(move || context.read()).await?), None),
        };
        let mut section = match bare {
            true => TOOLLESS_PROMPT.to_owned(),
            false => own_section(&supervisor.config, node, |tool| node.tool_set.has(tool)),
        };
        section.extend(spec.definition.iter().flat_map(|definition| ["\n\n", &definition.instructions]));
        let notes = node.scope.within(self.notes()).await??;
        let first = FirstMessage {
            notes: &notes,
            prompt,
            context: context.as_deref(),
            not_text,
            schema: spec.schema.as_deref(),
            fork_section: spec.fork.as_ref().map(|_| section.as_str()),
        };
        let (opening, rest) = (first.opening(node), first.rest(node, &supervisor.meter.account_of(node)));
        let setup = Setup {
            call: spec.call,
            model: spec.model.clone(),
            declared: node.tool_set.declared.clone(),
            hidden: node.tool_set.hidden.clone(),
            section,
            bare,
            opening,
            image,
            transcript: node.record.lock().transcript.clone(),
            fork: spec.fork.clone(),
        };
        if spec.resumed.is_none() {
            *node.prefixes.lock() = self.prefixes(&setup);
        }
        self.turn(Some(setup.into()), rest).await
    }

    /// What this child's first request has in common with its siblings': all up to the end of the opening, and
    /// all before that.
    fn prefixes(&self, setup: &Setup) -> Vec<Prefix> {
        let (meter, tools) = (&self.supervisor.meter, setup.declared.join(" "));
        let Inherited { version, is_cached } = &self.spec.inherited;
        let join = |opening: &str| {
            let mut prefix = meter.prefixes.join(&setup.model, &[version, &tools, &setup.section, opening]);
            (prefix.message_bytes, prefix.follows_cached) = (opening.len() as u64, *is_cached);
            prefix
        };
        let with_opening = (!setup.opening.is_empty()).then(|| join(&setup.opening));
        with_opening.into_iter().chain([join("")]).collect()
    }

    /// What the child is told of the change in its files, of its check and of its rivals.
    async fn notes(&self) -> Result<Vec<String>, Fault> {
        let (spec, conflicts) = (&self.spec, self.supervisor.isolation.conflicts_of(&self.node).await?);
        let from = spec.from.as_ref().map(|(change, task)| {
            let task =
                if task.is_empty() { String::new() } else { format!(" That child's task began: {task:?}.") };
            let patch = if spec.context_name.as_deref() == Some(change.id.as_str()) {
                " Its patch is your $CONTEXT."
            } else {
                ""
            };
            format!(
                "Your files already hold another child's change {}, which touched {}.{task}{patch}",
                change.id,
                listed(&change.files, NAMED_FILES)
            )
        });
        let conflicts = (!conflicts.is_empty()).then(|| {
            format!(
                "Your files are your parent's current ones, with the change merged in. It conflicts in {}. After `<<<<<<<` \
                 stands your parent's side, and after `=======` the change's. A change that keeps such markers is not applied. \
 A file that is binary, or that one side deleted, has none.",
                listed(&conflicts, NAMED_FILES)
            )
        });
        let check = spec
            .check
            .as_ref()
            .map(|command| format!("When you end, `{command}` is run in your files, and has to pass."));
        let race = spec.race.as_ref().filter(|(_, place)| *place > 0).map(|(race, place)| {
            format!("This is attempt {} of {} that run side by side, so where there are several good approaches, take number {0}.", place + 1, race.size())
        });
        Ok([from, conflicts, check, race].into_iter().flatten().collect())
    }
}
