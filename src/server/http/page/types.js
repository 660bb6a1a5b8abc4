// The shape of status.json. Only the type checker reads this file.

/**
 * @typedef {"critical" | "warning"} Severity
 * @typedef {Severity | "ok" | "unknown"} Level
 * @typedef {"halted" | "exhausted" | "failing" | "store_down" | "not_ready" | "reserve_low" | "near_end"
 *   | "in_doubt" | "store_in_doubt" | "unskipped" | "ahead_of_clock" | "quota" | "member_limit"} AlarmKind
 *
 * @typedef {{severity: Severity, kind: AlarmKind, tag: ?string, store: ?string, text: string,
 *   action: string, command: ?string}} Alarm
 *
 * @typedef {{name: string, id: ?string, stripe: ?string, failures: number, fault: ?string,
 *   backend: "sled" | "postgres" | "mysql" | "etcd", format: ?number, primary: ?string,
 *   location: ?string, failovers: number, repairs: number, failover_skip: string, in_doubt: boolean,
 *   trust_failover: boolean, in_roll_call: boolean, node_count: number, nodes: RosterNode[]}} Store
 *
 * @typedef {{address: ?string, version: string, started_ms: number, seen_ms: number,
 *   state: "running" | "silent" | "absent", is_this_node: boolean}} RosterNode
 *
 * @typedef {{name: string, kind: "segment" | "snowflake" | "family", strict: boolean,
 *   period: "day" | "month" | "year" | null, period_ends_ms: ?number, issued: ?number, rate: ?number,
 *   reserve_ids: number, reserve_seconds: ?number, life_seconds: ?number, used: number, used_is_known: boolean,
 *   warning: ?string,
 *   severity: ?Severity, alarm: ?AlarmKind, next_id: ?string, max: ?string, ends_ms: ?number,
 *   forecast: "known" | "too_early" | "idle" | "none"}} Tag
 *
 * @typedef {Tag & {family: ?string, settings: [string, string][], declared: boolean, stores: string[],
 *   mark: ?string, waits: ?number, worker: ?number, drift_ms: number}} Detail
 *
 * @typedef {{host: ?string, port: ?number, path: ?string, tls: boolean, is_local: boolean}} Listener
 * @typedef {{commands: string[], needs_password: boolean, listener: Listener}} FirstSteps
 *
 * @typedef {{version: string, ready: boolean, uptime_ms: number, connections: number, now_ms: number,
 *   user: {name: string, role: string, sees_all: boolean}, tag_count: number, tags_are_known: boolean,
 *   first_steps: ?FirstSteps, member: ?string, matching: number, warned: number,
 *   alarm_counts: Record<Severity, number>, alarms: Alarm[], stores: Store[], tags: Tag[],
 *   detail: ?Detail}} Status
 */

export {};
