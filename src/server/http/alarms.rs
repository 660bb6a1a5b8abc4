//! Gathers the alarms that one user gets on the status page.

use super::top::TopN;
use crate::engine::{StoreReport, TagReport};
use crate::server::health::{
    Alarm, AlarmKind, AlarmRank, Severity, Trouble, store_alarms, tag_alarm,
};
use crate::server::service::Service;
use crate::server::service::auth::User;

/// The most alarms that the page shows. It counts the others.
const MOST: usize = 50;

/// The most pressing alarms so far, and how many there are in all.
pub struct AlarmList<'a> {
    user: &'a User,
    of_node: Vec<Alarm>,
    troubled: TopN<AlarmRank, TagReport>,
    pub critical: u64,
    pub warnings: u64,
}

impl<'a> AlarmList<'a> {
    /// Starts with the alarms of the node and its stores.
    pub fn new(service: &Service, user: &'a User, stores: &[StoreReport]) -> Self {
        let mut of_node: Vec<_> = stores.iter().flat_map(|it| store_alarms(it, user)).collect();
        if let Err(reason) = service.check_ready() {
            of_node.push(Alarm::not_ready(reason));
        }
        let critical = of_node.iter().filter(|it| it.severity == Severity::Critical).count() as u64;
        let warnings = of_node.len() as u64 - critical;
        Self { user, of_node, troubled: TopN::new(MOST), critical, warnings }
    }

    /// Adds a tag's alarm. `report` is `None` if the user may not see the tag. Those of a family's `members` that
    /// near their end have alarms of their own, in place of the family's.
    pub fn add_tag(&mut self, report: Option<&TagReport>, mut members: Vec<TagReport>) {
        members.retain(|member| self.user.sees(&member.name) && is_about_end(member));
        for member in &members {
            self.add(member);
        }
        if let Some(report) = report
            && (members.is_empty() || !is_about_end(report))
        {
            self.add(report);
        }
    }

    /// The alarms, with the most pressing first.
    pub fn into_alarms(self) -> Vec<Alarm> {
        let Self { of_node: mut alarms, troubled, user, .. } = self;
        alarms.extend(troubled.into_items().iter().filter_map(|report| tag_alarm(report, user)));
        alarms.sort_by_key(|alarm| (alarm.severity, alarm.kind));
        alarms.truncate(MOST);
        alarms
    }

    fn add(&mut self, report: &TagReport) {
        let Some(trouble) = Trouble::of(report) else { return };
        match trouble.severity {
            Severity::Critical => self.critical += 1,
            Severity::Warning => self.warnings += 1,
        }
        self.troubled.offer(trouble.rank(report), report);
    }
}

fn is_about_end(report: &TagReport) -> bool {
    Trouble::of(report)
        .is_some_and(|it| matches!(it.kind, AlarmKind::Exhausted | AlarmKind::NearEnd))
}
