openapi: 3.1.0
info:
  title: Glassroom
  version: "1"
  description: |
    Runs, their records and changes, and held requests, as `glassroom ui` and `glassroom serve` offer them.

    The dashboard's token may do everything. An API key of `serve` sees its own runs only, and may reject a request but
    change nothing else. Any string may come from a sandbox: show it as text. Replies may gain fields.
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
        - name: search
          in: query
          description: Up to 100 words, each of which must be in the run's id, name, sandbox, owner, command, folder, status or changes' state
          schema: {type: string}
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
        - {name: search, in: query, description: "Up to 100 words, each of which must be in the verdict, kind, `text`, `short` or rule", schema: {type: string}}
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
  /runs/{run}/desktop:
    get:
      operationId: getDesktop
      summary: Say whether a run has a desktop now
      parameters: [{$ref: "#/components/parameters/Run"}]
      responses:
        "200":
          description: The size of its screen is there if it can be shown
          content:
            application/json:
              schema:
                type: object
                required: [running]
                properties: {running: {type: boolean}, width: {type: integer}, height: {type: integer}}
        default: {$ref: "#/components/responses/Error"}
  /runs/{run}/screen:
    get:
      operationId: getScreen
      summary: Take a picture of a live run's desktop
      parameters: [{$ref: "#/components/parameters/Run"}]
      responses:
        "200": {description: A picture that the host has made from the screen's pixels, content: {image/png: {}}}
        "204": {description: No desktop is running}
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
      summary: Write a run's changes so far to its project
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
                seen:
                  type: array
                  items: {type: string}
                  description: A diff's `digests`. If anything to be applied is not as that diff showed it, nothing is, and the answer is 409.
      responses:
        "200": {description: What was done, content: {application/json: {schema: {$ref: "#/components/schemas/Applied"}}}}
        default: {$ref: "#/components/responses/Error"}
  /runs/{run}/undo:
    post:
      operationId: undo
      summary: Put the project back as it was before the run's applies, or before the last
      description: Needs the dashboard's token. If the answer has `edited`, nothing was undone.
      parameters: [{$ref: "#/components/parameters/Run"}]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                last: {type: string, description: "The `id` of a diff's `last_apply`, to reverse that alone. 409 if it is no longer the last"}
                keep_edits: {type: boolean, description: "Leave the paths that were edited since, and undo the rest"}
      responses:
        "200": {description: What was done, content: {application/json: {schema: {$ref: "#/components/schemas/Undone"}}}}
        default: {$ref: "#/components/responses/Error"}
  /runs/{run}/discard:
    post:
      operationId: discard
      summary: Drop the unapplied changes of a run that has ended
      description: Needs the dashboard's token.
      parameters: [{$ref: "#/components/parameters/Run"}]
      responses:
        "204": {description: None are left}
        default: {$ref: "#/components/responses/Error"}
  /runs/{run}/checkpoints:
    get:
      operationId: listCheckpoints
      summary: List the workspace's checkpoints, oldest first
      parameters: [{$ref: "#/components/parameters/Run"}]
      responses:
        "200": {description: The checkpoints, content: {application/json: {schema: {$ref: "#/components/schemas/CheckpointList"}}}}
        default: {$ref: "#/components/responses/Error"}
  /runs/{run}/checkpoints/diff:
    get:
      operationId: diffCheckpoints
      summary: Show what changed between two checkpoints, in up to 2 MiB of text
      parameters:
        - {$ref: "#/components/parameters/Run"}
        - {name: from, in: query, schema: {type: integer, minimum: 0, default: 0}}
        - {name: to, in: query, description: "Without it, now, which becomes a checkpoint and so needs the dashboard's token", schema: {type: integer, minimum: 0}}
      responses:
        "200": {description: The patch, content: {application/json: {schema: {$ref: "#/components/schemas/Patch"}}}}
        default: {$ref: "#/components/responses/Error"}
  /runs/{run}/rewind:
    post:
      operationId: rewind
      summary: Put the run's workspace back to a checkpoint
      description: Needs the dashboard's token. What it replaces becomes a checkpoint first.
      parameters: [{$ref: "#/components/parameters/Run"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [checkpoint]
              properties: {checkpoint: {type: integer, minimum: 0}}
      responses:
        "204": {description: Rewound}
        default: {$ref: "#/components/responses/Error"}
  /runs/{run}/kill:
    post:
      operationId: kill
      summary: End a live run at once; its changes and its record stay
      description: Needs the dashboard's token.
      parameters: [{$ref: "#/components/parameters/Run"}]
      responses:
        "204": {description: Ended}
        default: {$ref: "#/components/responses/Error"}
  /runs/{run}/resume:
    post:
      operationId: resume
      summary: Wake a run that was suspended at its budget
      description: Needs the dashboard's token. Unless the budget is raised, paid calls stay refused.
      parameters: [{$ref: "#/components/parameters/Run"}]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                usd: {type: number, minimum: 0, description: The new budget}
                tokens: {type: integer, minimum: 0}
      responses:
        "204": {description: Resumed}
        default: {$ref: "#/components/responses/Error"}
  /runs/{run}/allow:
    post:
      operationId: allow
      summary: Let a live run reach more hosts, until it ends
      description: Needs the dashboard's token.
      parameters: [{$ref: "#/components/parameters/Run"}]
      requestBody: {$ref: "#/components/requestBodies/Grant"}
      responses:
        "204": {description: Allowed}
        default: {$ref: "#/components/responses/Error"}
  /runs/{run}/deny:
    post:
      operationId: deny
      summary: Take hosts from a live run, and cut their connections
      description: Needs the dashboard's token.
      parameters: [{$ref: "#/components/parameters/Run"}]
      requestBody: {$ref: "#/components/requestBodies/Grant"}
      responses:
        "204": {description: Denied}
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
  /approvals/{id}/outcome:
    get:
      operationId: getOutcome
      summary: Say why a request no longer waits
      description: It knows a run's last 1,000 answers.
      parameters: [{$ref: "#/components/parameters/Approval"}]
      responses:
        "200": {description: The outcome, content: {application/json: {schema: {$ref: "#/components/schemas/Outcome"}}}}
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
    Grant:
      required: true
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [hosts]
            properties:
              hosts: {type: array, minItems: 1, maxItems: 100, items: {type: string}, description: "Each is HOST or HOST:PORT"}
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
        approves or steers. 404 for what does not exist or is another key's. 409 for what the run cannot do as it is: it is
        encrypted, busy, live, ended or contained. 413 for a body over 1 MiB. 421 for an unknown host name. 429 for a key over
        its rate. 504 for a run that does not answer within 30 s.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
  schemas:
    Error:
      type: object
      required: [code, message]
      properties: {code: {type: integer}, message: {type: string}}
    Access:
      type: object
      required: [decides]
      properties: {decides: {type: boolean, description: May approve and steer}}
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
        blocked: {type: integer, description: "Of a live or crashed run with a long record, the count may take several calls to catch up"}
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
        short: {type: string, description: "`text` with the project's folder as a dot, if that differs"}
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
        reason: {type: string, description: Why it was last blocked}
        allowable: {type: array, maxItems: 8, items: {type: string}, description: What was blocked only because no rule lists it}
        warning: {type: string, description: What to know before allowing it}
        granted: {type: array, maxItems: 8, items: {type: string}, description: What the user has allowed during the run}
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
      required: [run, summary, changes, omitted, final, applies]
      properties:
        run: {type: string}
        summary: {$ref: "#/components/schemas/Summary"}
        changes: {type: array, items: {$ref: "#/components/schemas/Change"}}
        omitted: {type: integer, description: Files that are not listed}
        final: {type: boolean, description: "The run had ended, so it can add nothing"}
        note: {type: string, description: Why there are no changes}
        digests: {type: array, items: {type: string}, description: "Of a live run: for an apply's `seen`"}
        applies: {type: integer, description: How many applies could be undone; 0 for an API key}
        last_apply:
          type: object
          required: [id, time]
          properties:
            id: {type: string}
            time: {type: string, format: date-time}
            report: {$ref: "#/components/schemas/Applied", description: "If this server made it; without what `conflicts` follows"}
        conflicts: {$ref: "#/components/schemas/Notices", description: Those of earlier applies whose `beside` is still there}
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
    Undone:
      type: object
      required: [restored]
      properties:
        restored: {type: integer, description: Files and git refs}
        kept: {type: array, items: {type: string}, description: The paths that stay as the user edited them}
        edited: {type: array, items: {type: string}, description: The paths whose later edits kept anything from being undone}
    CheckpointList:
      type: object
      required: [checkpoints]
      properties:
        checkpoints:
          type: array
          items:
            type: object
            required: [number, time, changed]
            properties:
              number: {type: integer, description: 0 is the start}
              time: {type: string, format: date-time}
              changed: {type: integer, description: How many paths changed since the one before}
              paths: {type: array, items: {type: string}, description: Some of those}
    Patch:
      type: object
      required: [text, cut]
      properties:
        text: {type: string, description: With control characters spelt out}
        cut: {type: boolean, description: "`text` is only the start"}
    Outcome:
      type: object
      required: [outcome]
      properties:
        outcome: {enum: [approved, rejected, withdrawn, timed out, run ended, unknown], description: "`unknown` until the record has an answer"}
        reason: {type: string}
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
        run_name: {type: string, description: Not in a list}
        folder: {type: string, description: "The run's project; not in a list, and not given to an API key"}
        method: {type: string, description: Absent for a connection}
        target: {type: string}
        rule: {type: string}
        scope: {type: string, description: What an answer for the run covers}
        since: {type: string, format: date-time}
        expires: {type: string, format: date-time}
        headers: {type: array, items: {type: string}}
        body_base64: {type: string, contentEncoding: base64}
        lines: {type: array, items: {type: string}, description: "All of the request, with control and invisible characters spelt out"}
