// All consumer groups, with their lag.

import { h } from "../core/dom.js";
import { count, plural } from "../core/format.js";
import { card, heading, link, named } from "../parts/blocks.js";
import { nameFilter } from "../parts/forms.js";
import { kindOf, stateBadge, TIME_BEHIND } from "../parts/group-labels.js";
import { empty, notice, show } from "../parts/notices.js";
import { gauges, numbers, table } from "../parts/table.js";

/** @import { Page, Resource } from "../core/view.js" */

/** As many as one request takes. */
const MAX_MEASURED = 1000;
const MAX_NAMED_TOPICS = 3;

/** @type {Page} */
export function groups(view) {
  /** @type {Resource<(Api.GroupSummary & Partial<Api.GroupLag>)[]>} */
  const all = view.resource(async () => {
    /** @type {Api.GroupSummary[]} */
    const groups = await view.read("groups");
    const [, matches] = nameFilter(view, "");
    const names = groups.map(({ name }) => name);
    const measured = names.length > MAX_MEASURED ? names.filter(matches).slice(0, MAX_MEASURED) : names;
    /** @type {Api.GroupLag[]} */
    const lags = measured.length > 0 ? await view.read("lag", { groups: measured }) : [];
    const byName = new Map(lags.map((lag) => [lag.group, lag]));
    return groups.map((group) => ({ ...group, ...byName.get(group.name) }));
  }, 3000);

  /** @param {string[]} topics */
  const topicLinks = (topics) => [
    topics.slice(0, MAX_NAMED_TOPICS).flatMap((topic, at) => [at > 0 && ", ", link("topics", topic)]),
    topics.length > MAX_NAMED_TOPICS && ` and ${count(topics.length - MAX_NAMED_TOPICS)} more`,
  ];

  return () => {
    const [filter, matches] = nameFilter(view, "Filter groups");
    const rows = all.value?.filter(({ name }) => matches(name)) ?? [];
    const most = rows.reduce((most, { lag }) => Math.max(most, lag ?? 0), 0);
    return [
      heading("Groups", { about: all.value ? plural(all.value.length, "consumer group") : "\u00a0" }),
      rows.length > MAX_MEASURED &&
        notice(
          "info",
          `Lag is shown for the first ${count(MAX_MEASURED)} groups by name`,
          "Filter them to see that of the others.",
        ),
      card(
        null,
        h("div", { class: "toolbar" }, filter),
        show(all, ({ length }) =>
          table(view, {
            label: "Groups",
            rows,
            key: ({ name }) => name,
            order: "-Lag",
            none:
              length > 0
                ? empty("No group matches", null, "search")
                : empty("No groups yet", "A group appears when its first consumer joins or commits."),
            columns: [
              { title: "Name", by: ({ name }) => name, cell: ({ name }) => link("groups", name) },
              { title: "State", by: ({ state }) => state, cell: stateBadge },
              { title: "Kind", by: kindOf, cell: (group) => named(kindOf(group)) },
              { title: "Topics", kind: "grow", cell: ({ topics }) => topicLinks(topics ?? []) },
              numbers("Members", ({ members }) => members),
              TIME_BEHIND,
              gauges("Lag", ({ lag }) => lag, most),
            ],
          }),
        ),
      ),
    ];
  };
}
