openapi: 3.1.0
info:
  title: Glassroom
  version: "1"
  description: |
    Runs, their records and changes, and held requests, as `glassroom ui` and `glassroom serve` offer them.

    The dashboard's token may do everything. An API key of `serve` sees its own runs only, and may reject but not
    approve or apply. Any string may come from a sandbox: show it as text. Replies may gain fields.
servers: [{url: /glassroom/v1}]
security: [{bearer: []}, {apiKey: []}]
paths:
  /access:
    get:
      operationId: getAccess
      summary: Say what the caller may do
      responses:
        "200": {description: The caller's rights, content: {application/json: {schema: {$ref: "#/components/schemas/Access"}}}}
        default: {$ref: "#/components/responses/Error"}
  /runs:
    get:
      operationId: listRuns
      summary: List runs, the live ones first and then the newest
      parameters:
        - {name: sandbox, in: query, description: Only the runs of this sandbox of `serve`, schema: {type: string}}
        - {name: offset, in: query, schema: {type: integer, minimum: 0, default: 0}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
      responses:
        "200": {description: A page of runs, content: {application/json: {schema: {$ref: "#/components/schemas/RunList"}}}}
        default: {$ref: "#/components/responses/Error"}
  /runs/{run}:
    get:
      operationId: getRun
      summary: Describe a run
      parameters: [{$ref: "#/components/parameters/Run"}]
      responses:
        "200": {description: The run, content: {application/json: {schema: {$ref: "#/components/schemas/Run"}}}}
        default: {$ref: "#/components/responses/Error"}
  /runs/{run}/events:
    get:
      operationId: listEvents
      summary: Read a page of the record
      description: To follow a run, pass each page's `next` as `after` until a page is `done`. A page holds about 4 MiB at most.
      parameters:
        - {$ref: "#/components/parameters/Run"}
        - {name: after, in: query, description: An earlier page's `next`, schema: {type: integer, minimum: 0, default: 0}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 5000, default: 1000}}
        - {name: tail, in: query, description: Give the last events and not the first, schema: {type: boolean}}
        - {name: blocked, in: query, description: Only blocked actions and breaches, schema: {type: boolean}}
        - {name: brief, in: query, description: "Leave out resource samples, and allowed reads that repeat or are of system files", schema: {type: boolean}}
        - {name: kind, in: query, description: "Kinds or families, such as `http.request,file`", schema: {type: string}}
        - {name: search, in: query, description: "Only events whose `text` or `rule` holds this, in any case", schema: {type: string}}
      responses:
        "200": {description: A page of events, content: {application/json: {schema: {$ref: "#/components/schemas/EventPage"}}}}
        default: {$ref: "#/components/responses/Error"}
  /runs/{run}/record:
    get:
      operationId: getRecord
      summary: Download the record byte for byte, for `glassroom log --verify FILE`
      parameters: [{$ref: "#/components/parameters/Run"}]
      responses:
        "200": {description: One event a line, content: {application/jsonl: {}}}
        "206": {description: The part that a Range header asked for, content: {application/jsonl: {}}}
        default: {$ref: "#/components/responses/Error"}
  /runs/{run}/activity:
    get:
      operationId: getActivity
      summary: Sum up the hosts, resources and spend in the record
      parameters: [{$ref: "#/components/parameters/Run"}]
      responses:
        "200": {description: The sums so far, content: {application/json: {schema: {$ref: "#/components/schemas/Activity"}}}}
        default: {$ref: "#/components/responses/Error"}
  /runs/{run}/diff:
    get:
      operationId: getDiff
      summary: Describe the unapplied changes
      description: Lists up to 1,000 files, those that need a look first, with 2 MiB of text in all. Without `path`, a file gets 64 KiB.
      parameters: [{$ref: "#/components/parameters/Run"}, {$ref: "#/components/parameters/Path"}]
      responses:
        "200": {description: The changes, content: {application/json: {schema: {$ref: "#/components/schemas/Diff"}}}}
        default: {$ref: "#/components/responses/Error"}
  /runs/{run}/patch:
    get:
      operationId: getPatch
      summary: Download the unapplied changes as a patch that `git apply` accepts
      parameters: [{$ref: "#/components/parameters/Run"}, {$ref: "#/components/parameters/Path"}]
      responses:
        "200": {description: "The patch, with any control characters in it", content: {text/x-diff: {}}}
        default: {$ref: "#/components/responses/Error"}
  /runs/{run}/apply:
    post:
      operationId: apply
      summary: Write the changes of a run that has ended to its project
      description: Needs the dashboard's token. A 200 may still list conflicts and refusals.
      parameters: [{$ref: "#/components/parameters/Run"}]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                paths: {type: array, minItems: 1, maxItems: 1000, items: {type: string}, description: Only what is at or below these}
                risky: {type: boolean, description: "Also files that could run on the host later, or the changes of a contained run"}
      responses:
        "200": {description: What was done, content: {application/json: {schema: {$ref: "#/components/schemas/Applied"}}}}
        default: {$ref: "#/components/responses/Error"}
  /approvals:
    get:
      operationId: listApprovals
      summary: List the requests that wait, oldest first, without headers and bodies
      responses:
        "200": {description: The requests, content: {application/json: {schema: {$ref: "#/components/schemas/ApprovalList"}}}}
        default: {$ref: "#/components/responses/Error"}
  /approvals/{id}:
    get:
      operationId: getApproval
      summary: Show a request as it would be sent, with placeholders for its secrets
      parameters: [{$ref: "#/components/parameters/Approval"}]
      responses:
        "200": {description: The whole request, content: {application/json: {schema: {$ref: "#/components/schemas/Approval"}}}}
        default: {$ref: "#/components/responses/Error"}
  /approvals/{id}/approve:
    post:
      operationId: approve
      summary: Let a request through
      description: Needs the dashboard's token.
      parameters: [{$ref: "#/components/parameters/Approval"}]
      requestBody: {$ref: "#/components/requestBodies/Answer"}
      responses:
        "204": {description: Approved}
        default: {$ref: "#/components/responses/Error"}
  /approvals/{id}/reject:
    post:
      operationId: reject
      summary: Refuse a request
      parameters: [{$ref: "#/components/parameters/Approval"}]
      requestBody: {$ref: "#/components/requestBodies/Answer"}
      responses:
        "204": {description: Rejected}
        default: {$ref: "#/components/responses/Error"}
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    apiKey: {type: apiKey, in: header, name: X-API-Key}
  parameters:
    Run: {name: run, in: path, required: true, description: A run's whole id, schema: {type: string}}
    Approval: {name: id, in: path, required: true, schema: {type: string}}
    Path:
      name: path
      in: query
      description: Only what is at or below these paths, relative to the project. Folded folders are then listed file by file.
      schema: {type: array, items: {type: string}}
  requestBodies:
    Answer:
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            properties:
              for_run: {type: boolean, description: Also for every request of the same `scope` until the run ends}
  responses:
    Error:
      description: |
        400 for a bad parameter or body. 401 without a valid token. 403 for another origin's page, or an API key that
        approves or applies. 404 for what does not exist or is another key's. 409 for a run that is encrypted, busy,
        still running or contained. 413 for a body over 1 MiB. 421 for an unknown host name. 429 for a key over its rate.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
  schemas:
    Error:
      type: object
      required: [code, message]
      properties: {code: {type: integer}, message: {type: string}}
    Access:
      type: object
      required: [decides]
      properties: {decides: {type: boolean, description: May approve and apply}}
    RunList:
      type: object
      required: [runs, total]
      properties:
        runs: {type: array, items: {$ref: "#/components/schemas/Run"}}
        total: {type: integer}
    Run:
      type: object
      required: [id, command, isolation, started, state, status, changes, blocked, alerts, contained, sealed]
      properties:
        id: {type: string}
        name: {type: string}
        sandbox: {type: string, description: "The E2B sandbox's id, which has a new run after each resume"}
        owner: {type: string, description: The id of the key that made it}
        command: {type: string, description: Quoted as for a shell}
        folder: {type: string, description: The project on the host; not given to an API key}
        workspace: {type: string}
        level: {type: string}
        isolation: {type: string}
        emulated: {type: boolean}
        image: {type: string}
        started: {type: string, format: date-time}
        ended: {type: string, format: date-time}
        state: {enum: [running, suspended, exited, crashed]}
        status: {type: string, description: "The state in words, such as `exited 0`"}
        exit: {type: integer}
        reason: {type: string}
        limits:
          type: array
          items:
            type: object
            properties: {name: {type: string}, value: {type: string}, mechanism: {type: string}, hard: {type: boolean}}
        changes:
          type: object
          properties:
            state: {enum: [none, unapplied, applied, conflicted, discarded, continued]}
            files: {type: integer}
            deleted: {type: integer}
        blocked: {type: integer, description: Counted when the run ends; `activity` has the count so far}
        alerts: {type: integer}
        contained: {type: boolean}
        sealed: {type: boolean, description: Its record and changes are encrypted}
    EventPage:
      type: object
      required: [events, next, skipped, done, damaged]
      properties:
        events: {type: array, items: {$ref: "#/components/schemas/Event"}}
        next: {type: integer}
        skipped: {type: integer, description: Matching events that `tail` passed over}
        done: {type: boolean, description: "The run has ended, and no event follows"}
        damaged: {type: boolean, description: A line was not an event}
    Event:
      type: object
      description: An event of the record, with the further fields that its kind has there.
      required: [v, seq, time, run, kind, prev, text]
      additionalProperties: true
      properties:
        v: {type: integer}
        seq: {type: integer}
        time: {type: string, format: date-time}
        run: {type: string}
        kind: {type: string}
        verdict: {enum: [allowed, blocked, breach]}
        target: {type: string}
        rule: {type: string}
        reason: {type: string}
        count: {type: integer}
        prev: {type: string}
        text: {type: string, description: "The event as `glassroom log` words it, but for its rule"}
    Activity:
      type: object
      required: [blocked, alerts, hosts, hosts_cut, samples, spend]
      properties:
        blocked: {type: integer}
        alerts: {type: integer}
        hosts: {type: array, items: {$ref: "#/components/schemas/Host"}}
        hosts_cut: {type: boolean, description: "There were over 500 hosts at first allowed, or over 500 at first blocked"}
        samples: {type: array, maxItems: 512, items: {$ref: "#/components/schemas/Point"}}
        spend: {type: array, maxItems: 512, items: {$ref: "#/components/schemas/Point"}}
    Host:
      type: object
      required: [host, ports, rules, lookups, connections, requests, blocked, sent, received, last]
      properties:
        host: {type: string}
        ports: {type: array, maxItems: 8, items: {type: integer}}
        rules: {type: array, maxItems: 8, items: {type: string}}
        lookups: {type: integer}
        connections: {type: integer}
        requests: {type: integer}
        blocked: {type: integer}
        sent: {type: integer, description: Bytes}
        received: {type: integer, description: Bytes}
        last: {type: string, format: date-time}
    Point:
      type: object
      description: "`memory` is the peak in bytes since the point before. The others count from the start of the run."
      required: [time]
      properties:
        time: {type: string, format: date-time}
        cpu_ms: {type: integer}
        memory: {type: integer}
        usd: {type: number}
        tokens: {type: integer}
    Summary:
      type: object
      required: [changed, deleted, held, repos]
      properties: {changed: {type: integer}, deleted: {type: integer}, held: {type: integer}, repos: {type: integer}}
    Diff:
      type: object
      required: [run, summary, changes, omitted, final]
      properties:
        run: {type: string}
        summary: {$ref: "#/components/schemas/Summary"}
        changes: {type: array, items: {$ref: "#/components/schemas/Change"}}
        omitted: {type: integer, description: Files that are not listed}
        final: {type: boolean, description: "The run had ended, so it can add nothing"}
        note: {type: string, description: Why there are no changes}
        ignored:
          type: array
          items:
            type: object
            properties: {path: {type: string}, added: {type: integer}, changed: {type: integer}, deleted: {type: integer}, flagged: {type: integer}}
        repos: {type: array, items: {$ref: "#/components/schemas/Repo"}}
        notes: {$ref: "#/components/schemas/Notices"}
    Change:
      type: object
      required: [path, status, lines_added, lines_removed, text, cut]
      properties:
        path: {type: string}
        status: {enum: [added, changed, deleted, renamed, refused]}
        from: {type: string}
        kind: {type: string}
        old_mode: {type: string}
        new_mode: {type: string}
        target: {type: string, description: Of a link}
        binary: {type: boolean}
        lines_added: {type: integer}
        lines_removed: {type: integer}
        flagged: {type: string, description: Why it is worth a look}
        held: {type: string, description: Why it is applied only with `risky`}
        conflict: {type: string}
        refused: {type: string}
        merged: {type: string, description: What it merges with}
        waits: {type: string, description: Why it is not written to the checkout}
        beside: {type: string, description: Where the sandbox's side of a conflict goes}
        text: {type: string, description: "Its patch, with control characters spelt out"}
        cut: {type: boolean, description: "`text` is only the start"}
    Repo:
      type: object
      required: [path, staged]
      properties:
        path: {type: string}
        new: {type: boolean}
        staged: {type: integer}
        notes: {type: array, items: {type: string}}
        held: {type: string}
        refused: {type: string}
        held_index: {type: string}
        left_alone: {$ref: "#/components/schemas/Notices"}
        text: {type: string, description: "The patches of its commits, less those that the project's files show"}
        cut: {type: boolean, description: "`text` is only the start"}
        refs:
          type: array
          items:
            type: object
            properties:
              name: {type: string}
              old: {type: string}
              new: {type: string}
              count: {type: integer}
              rewritten: {type: boolean}
              replayed: {type: boolean, description: The run's commits go on top of the user's}
              dropped: {type: array, items: {type: string}, description: Stashes}
              conflict: {type: string}
              beside: {type: string}
              held: {type: string}
              refused: {type: string}
              commits: {type: array, items: {type: object, properties: {id: {type: string}, subject: {type: string}}}}
    Applied:
      type: object
      required: [applied, commits, left]
      properties:
        resumed: {type: boolean, description: It first finished an interrupted apply}
        applied: {$ref: "#/components/schemas/Summary"}
        commits: {type: integer}
        left: {$ref: "#/components/schemas/Summary"}
        conflicts: {$ref: "#/components/schemas/Notices"}
        held: {$ref: "#/components/schemas/Notices"}
        refused: {$ref: "#/components/schemas/Notices"}
        flagged: {$ref: "#/components/schemas/Notices"}
        skipped: {$ref: "#/components/schemas/Notices"}
        merged: {$ref: "#/components/schemas/Notices"}
        waiting: {$ref: "#/components/schemas/Notices"}
        finish:
          type: array
          description: The commands that take up work which went to a branch
          items: {type: object, properties: {dir: {type: string}, command: {type: string}, after: {type: string}}}
    Notices:
      type: array
      items:
        type: object
        required: [path, why]
        properties:
          path: {type: string}
          why: {type: string}
          beside: {type: string, description: Where the sandbox's side of a conflict is}
          markable: {type: boolean, description: "`glassroom apply --markers` can show the conflict in the file"}
          marked: {type: boolean}
    ApprovalList:
      type: object
      required: [approvals, silent]
      properties:
        approvals: {type: array, items: {$ref: "#/components/schemas/Approval"}}
        silent: {type: array, items: {type: string}, description: The runs that did not answer}
    Approval:
      type: object
      required: [id, run, target, rule, scope, since, expires]
      properties:
        id: {type: string}
        run: {type: string}
        method: {type: string, description: Absent for a connection}
        target: {type: string}
        rule: {type: string}
        scope: {type: string, description: What an answer for the run covers}
        since: {type: string, format: date-time}
        expires: {type: string, format: date-time}
        headers: {type: array, items: {type: string}}
        body_base64: {type: string, contentEncoding: base64}
        lines: {type: array, items: {type: string}, description: "All of the request, with control and invisible characters spelt out"}
