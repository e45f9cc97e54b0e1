package dockerfile

import (
	"errors"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/text/encoding/unicode"
)

// registry has every image, and notes which were asked for.
type registry struct{ asked []string }

func (r *registry) resolve(name string) (string, v1.Config, error) {
	r.asked = append(r.asked, name)
	config := v1.Config{Env: []string{"PATH=/bin", "PORT=8080"}, Cmd: []string{"base"}, WorkingDir: "/srv"}
	if name == "triggers" {
		config.OnBuild = []string{"RUN make"}
	}
	return "sha256:" + name, config, nil
}

func read(t *testing.T, text string, opts Options) (*Plan, *Stage) {
	t.Helper()
	if opts.Resolve == nil {
		opts.Resolve = new(registry).resolve
	}
	plan, err := Read([]byte(text), opts)
	if err != nil {
		t.Fatal(err)
	}
	return plan, plan.Stages[len(plan.Stages)-1]
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %#v\nwant %#v", what, got, want)
	}
}

func TestOnlyNeededStagesArePlanned(t *testing.T) {
	const text = `FROM a AS One
FROM b AS unused
ADD https://example.com/x /
FROM c AS two
FROM one AS three
COPY --from=2 /x /x
RUN --mount=from=d,target=/m true
FROM e
`
	r := &registry{}
	plan, target := read(t, text, Options{Target: "three", Resolve: r.resolve})
	equal(t, "images", r.asked, []string{"a", "c", "d"})
	equal(t, "stages", len(plan.Stages), 3)
	if target.Base.Stage != plan.Stages[0] || target.Steps[0].Copy.From.Stage != plan.Stages[1] {
		t.Errorf("the target uses %+v", target)
	}
}

func TestArgumentsHaveDockersScopes(t *testing.T) {
	const text = `ARG BASE=a GLOBAL=global HIDDEN=hidden
ARG TAGGED=${BASE}:1
FROM $TAGGED AS first
ARG GLOBAL TARGETARCH GIVEN=default UNSET
ARG DERIVED=$GLOBAL-$HIDDEN-$TARGETOS
ENV A=1
ENV A=2 B=$A PATH=/opt:$PATH
FROM first
RUN true
`
	plan, last := read(t, text, Options{Args: map[string]string{"GIVEN": "given", "BASE": "b", "TYPO": "x"}})
	equal(t, "base", plan.Stages[0].Base.Image, "sha256:b:1")
	equal(t, "unused", plan.Unused, []string{"TYPO"})
	equal(t, "the image's variables", last.Config.Env, []string{"PATH=/opt:/bin", "PORT=8080", "A=2", "B=1"})
	equal(t, "a RUN's variables", last.Steps[0].Run.Env, []string{
		"PATH=/opt:/bin", "PORT=8080", "GLOBAL=global", "TARGETARCH=" + runtime.GOARCH, "GIVEN=given", "DERIVED=global--", "A=2", "B=1",
	})
}

func TestConfiguration(t *testing.T) {
	_, stage := read(t, `FROM a
WORKDIR app/../web
USER app:staff
SHELL ["/bin/bash", "-ec"]
ENTRYPOINT serve --port $PORT
LABEL "a b"="$PORT" c=d
EXPOSE $PORT 53/UDP 1-2
VOLUME /data
STOPSIGNAL SIGQUIT
HEALTHCHECK --interval=5s --retries=2 CMD ["probe"]
`, Options{})
	equal(t, "config", stage.Config, v1.Config{
		Env: []string{"PATH=/bin", "PORT=8080"}, WorkingDir: "/srv/web", User: "app:staff", Shell: []string{"/bin/bash", "-ec"},
		Entrypoint: []string{"/bin/bash", "-ec", "serve --port $PORT"}, Labels: map[string]string{"a b": "8080", "c": "d"},
		ExposedPorts: map[string]struct{}{"8080/tcp": {}, "53/udp": {}, "1/tcp": {}, "2/tcp": {}},
		Volumes:      map[string]struct{}{"/data": {}}, StopSignal: "SIGQUIT",
		Healthcheck: &v1.HealthConfig{Test: []string{"CMD", "probe"}, Interval: 5 * time.Second, Retries: 2},
	})
	_, stage = read(t, "FROM a\nCMD [\"own\"]\nENTRYPOINT [\"e\"]", Options{})
	equal(t, "a CMD before the ENTRYPOINT", stage.Config.Cmd, []string{"own"})
}

const withDocuments = `# syntax=docker/dockerfile:1
FROM a
RUN <<-END
	echo "$PORT"
END
RUN <<END
#!/bin/awk -f
END
RUN cat <<A >/a && \
  cat <<'B' >/b
a
A
b
B
COPY <<ONE <<"TWO" .
"$PORT"
ONE
$PORT
TWO
`

func TestHereDocuments(t *testing.T) {
	_, stage := read(t, withDocuments, Options{})
	equal(t, "alone", stage.Steps[0].Run.Args, []string{"/bin/sh", "-c", "echo \"$PORT\"\n"})
	equal(t, "with #!", stage.Steps[1].Run.Script, Document{"END", "#!/bin/awk -f\n"})
	equal(t, "in a command", stage.Steps[2].Run.Args[2], "cat <<A >/a &&   cat <<'B' >/b\na\nA\nb\nB")
	equal(t, "copied", stage.Steps[3].Copy.Files, Files{Inline: []Document{{"ONE", "\"8080\"\n"}, {"TWO", "$PORT\n"}}, Dest: "/srv/"})
}

func TestAFileAsWindowsSavesItGivesTheSamePlan(t *testing.T) {
	want, _ := read(t, withDocuments, Options{})
	crlf := strings.ReplaceAll(withDocuments, "\n", "\r\n")
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for _, text := range []string{crlf, "\ufeff" + crlf, wide} {
		got, _ := read(t, text, Options{})
		equal(t, text[:4], got, want)
	}
}

func TestFaultsAreFoundBeforeAnythingIsPulled(t *testing.T) {
	doubling := "ENV A=xxxxxxxx\n" + strings.Repeat("ENV A=$A$A\n", 13)
	for _, c := range []struct {
		text, says  string
		unsupported bool
	}{
		{"ONBUILD RUN make", ":3: ONBUILD is not supported", true},
		{"ARG U=https://example.com/a\nADD $U /", ":4: a URL", true},
		{"ADD git@example.com:a/b.git /", ":3: a URL or a git repository", true},
		{"RUN --mount=type=ssh true", ":3: RUN --mount=type=ssh", true},
		{"RUN --mount=type=cache,from=x,target=/c true", ":3: a cache mount with from=", true},
		{"RUN --mount=type=cache,target=/c --mount=target=/c/d true", ":3: a bind mount inside", true},
		{"RUN --network=host true", ":3: RUN --network=host", true},
		{"RUN --security=insecure true", ":3: RUN --security=insecure", true},
		{"FROM --platform=linux/s390x a", ":3: FROM --platform=linux/s390x", true},
		{"HEALTHCHECK --start-interval=1s CMD x", ":3: HEALTHCHECK --start-interval", true},
		{"RNU true", ":3: unknown instruction: RNU", false},
		{"RUN <<END\ntrue", ":3: unterminated heredoc", false},
		{"RUN <<END\ntrue\nEND \n", ":3: unterminated heredoc; its closing word must be alone on a line", false},
		{"RUN --mount=type=bind true", ":3: a mount needs a target", false},
		{"COPY --from=later a b\nFROM b AS later\nCOPY --from=0 a b", ":3: --from=later is not a stage above", false},
		{"COPY --chmod=999 a b", ":3: --chmod=999", false},
		{"EXPOSE 70000", `:3: "70000" is not a port`, false},
		{"STOPSIGNAL SIGNOPE", ":3: \"SIGNOPE\" is not a signal", false},
		{"FROM $NOTHING", ":3: FROM $NOTHING names no image", false},
		{doubling + "LABEL a=" + strings.Repeat("$A", 2000), ":17: variables could expand", false},
		{doubling + "LABEL a=${A//x/$A}", ":17: variables could expand", false},
		{strings.Repeat("RUN true\n", maxInstructions), "over 2000 instructions", false},
		{strings.Repeat("#\n", MaxSize), "over 1 MiB", false},
	} {
		r := &registry{}
		_, err := Read([]byte("FROM a\nRUN true\n"+c.text), Options{Name: "Dockerfile", Resolve: r.resolve})
		if err == nil || !strings.Contains(err.Error(), c.says) || errors.Is(err, errors.ErrUnsupported) != c.unsupported || r.asked != nil {
			t.Errorf("%.60q: %v, after pulling %q", c.text, err, r.asked)
		}
	}
}

func TestFaultsOfTheWholeFile(t *testing.T) {
	for text, says := range map[string]string{
		"": "no instructions", "ARG A": "it has no FROM", "RUN true": ":1: only ARG", "FROM triggers AS test": ":1: triggers has ONBUILD",
		"# syntax=example.com/other\nFROM a": ":1: the syntax", "FROM a AS tests": `did you mean "tests"`, "FROM \x00": "not a text file",
		"FROM a AS test\nEXPOSE $NOTHING/x": `:2: "/x" is not a port`,
	} {
		if _, err := Read([]byte(text), Options{Target: "test", Resolve: new(registry).resolve}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestChmod(t *testing.T) {
	var got []int64
	for _, text := range []string{"", "4750", "u+x,go-r", "a=rX", "g+s"} {
		chmod, err := ParseChmod(text)
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, chmod(0o644, false), chmod(0o700, true))
	}
	if want := []int64{0o644, 0o700, 0o4750, 0o4750, 0o700, 0o700, 0o444, 0o555, 0o2644, 0o2700}; !slices.Equal(got, want) {
		t.Errorf("got %o, want %o", got, want)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(withDocuments)
	f.Add("ARG A=b\nFROM $A AS c\nRUN --mount=type=cache,target=$PORT x\nFROM c\nCOPY --chmod=u+x --from=0 a* b/\nEXPOSE 1-2/udp")
	f.Fuzz(func(t *testing.T, text string) {
		plan, err := Read([]byte(text), Options{Resolve: new(registry).resolve})
		if _, located := errors.AsType[*Error](err); err != nil && !located || err == nil && len(plan.Stages) == 0 {
			t.Errorf("%v, %v", plan, err)
		}
	})
}
