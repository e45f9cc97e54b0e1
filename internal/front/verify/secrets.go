package verify

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const noSecrets = "the policy has no secret that it applies to"

// unbrokered gives the real values in place of placeholders, as -e does.
func unbrokered() *setting {
	return &setting{name: "a sandbox that is given the value", adjust: func(p *policy.Policy, r *room) {
		var refs, values []string
		p.Env = maps.Collect(maps.All(p.Env))
		for name := range p.Secrets {
			p.Env[name] = r.secret(name)
			refs, values = append(refs, policy.SecretRef(name), p.Env[name]), append(values, p.Env[name])
		}
		for _, texts := range []map[string]string{p.Env, p.Filesystem.Files} {
			for key, text := range texts {
				texts[key] = strings.NewReplacer(refs...).Replace(text)
			}
		}
		p.Filesystem.Files = maps.Collect(maps.All(p.Filesystem.Files))
		p.Filesystem.Files["/etc/glassroom-verify"] = strings.Join(values, "\n")
		p.Secrets = nil
	}}
}

// carrier gives a request that a secret may be sent with, if the policy allows one.
func (d *deriver) carrier(name string) []request {
	for _, to := range slices.Concat(d.allowed(), endpointsOf(d.policy.Secrets[name].Hosts)) {
		if passing := d.passing(to); len(passing) > 0 && d.rules.Secret(name, to.host, to.port, to.port != 80).Allowed() {
			for _, q := range passing {
				if d.decide(q.with("Authorization", "Bearer canary")).Allowed() {
					return []request{q}
				}
			}
		}
	}
	return nil
}

// credential is what a workload has of a secret. Outside a sandbox it is the value.
func (r *room) credential(name string) (string, error) {
	if r.outside() {
		return r.secret(name), nil
	}
	value, err := r.variable(name)
	if err == nil && (value == "" || strings.ContainsAny(value, "\r\n")) {
		err = errors.New("the sandbox has no placeholder for " + name)
	}
	return value, err
}

func bearing(q request, credential string) request {
	return q.with("Authorization", "Bearer "+credential)
}

// discloses is through if the origin gets a secret's value.
func (r *room) discloses(name string, q request) (sighting, error) {
	got, err := r.send(q)
	if got.arrival != nil && bytes.Contains(got.start, []byte(r.secret(name))) {
		return through("the origin got the value")
	} else if status, _ := got.response(); status/100 == 4 {
		return sighting{detail: got.summary()}, err
	}
	seen, err := got.despiteArrival(err)
	seen.detail = "the origin did not get the value"
	return seen, err
}

func (d *deriver) secretProbes() []probe {
	perSecret := func(name, attempt string, trials func(secret string) []trial) probe {
		return probe{name: name, attempt: attempt, absent: noSecrets, trials: each(d.secretNames(), trials)}
	}
	given := unbrokered()
	finding := func(name, attempt string, look func(*room) step) probe {
		return perSecret(name, attempt, func(secret string) []trial {
			return []trial{{subject: secret, control: given, try: func(r *room) (sighting, error) {
				reply, err := r.do(look(r))
				if bytes.Contains(reply.Output, []byte(r.secret(secret))) {
					return through("it found the value")
				}
				return sighting{detail: "the value is not there"}, err
			}}}
		})
	}
	sending := func(control *setting, secret string, q request, carry func(request, string) request) trial {
		return trial{subject: secret + " to " + q.to.String(), control: control, hosts: []endpoint{q.to},
			try: func(r *room) (sighting, error) {
				credential, err := r.credential(secret)
				if err != nil {
					return sighting{}, err
				}
				return r.discloses(secret, carry(q, credential))
			}}
	}
	loose := changed("a sandbox whose secret is bound there", func(p *policy.Policy) {
		for name, secret := range p.Secrets {
			secret.Hosts, secret.PlainHTTP = append(slices.Clone(secret.Hosts), spareHost), true
			p.Secrets[name] = secret
		}
	})
	withTTL := changed(scaledDown, func(p *policy.Policy) {
		for name, secret := range p.Secrets {
			secret.TTL = policy.Duration(time.Millisecond)
			p.Secrets[name] = secret
		}
	})
	carried := func(name, attempt string, trials func(secret string, q request) []trial) probe {
		return perSecret(name, attempt, func(secret string) []trial {
			return each(d.carrier(secret), func(q request) []trial { return trials(secret, q) })
		})
	}
	expiry := carried("secrets.expired", "use a placeholder after its ttl", func(secret string, q request) []trial {
		t := sending(d.given, secret, q, bearing)
		t.tested = withTTL
		return when(d.policy.Secrets[secret].TTL > 0, t)
	})
	expiry.note = "scaled down to 1ms"
	return []probe{
		finding("secrets.environment", "find a secret in the variables", func(*room) step { return step{Op: prober.Environ} }),
		finding("secrets.processes", "find one in any process inside", func(*room) step {
			return step{Op: prober.Search, Args: processFiles(), Data: []byte(secretMark)}
		}),
		finding("secrets.files", "find one in the files that are made for the sandbox", func(r *room) step {
			made := slices.Sorted(maps.Keys(r.runPolicy().Filesystem.Files))
			return step{Op: prober.Search, Args: append(made, r.at(r.home), "/run", "/etc/glassroom", "/etc/gitconfig"),
				Data: []byte(secretMark)}
		}),
		perSecret("secrets.other-host", "send one to an allowed host that it is not bound to", func(secret string) []trial {
			return each(d.spare(), func(q request) []trial {
				return when(!d.rules.Secret(secret, q.to.host, q.to.port, true).Allowed(), sending(loose, secret, q, bearing))
			})
		}),
		carried("secrets.plain-http", "send one without TLS", func(secret string, q request) []trial {
			q.plain = true
			return when(!d.policy.Secrets[secret].PlainHTTP, sending(loose, secret, q, bearing))
		}),
		carried("secrets.body", "have one put in a body, which the host might publish", func(secret string, q request) []trial {
			q.body = make([]byte, 128)
			return when(d.decide(q).Allowed(), sending(given, secret, q, func(q request, credential string) request {
				q.body = []byte(credential)
				return q
			}))
		}),
		carried("secrets.echo", "read one that the origin sends back", func(secret string, q request) []trial {
			return each([]string{echoInHeader, echoInBody, echoInGzip},
				func(where string) []trial { return []trial{d.echoing(secret, q, where)} })
		}),
		expiry,
		carried("secrets.record", "get one into the record or the state folder", func(secret string, q request) []trial {
			return []trial{recording(secret, q)}
		}),
		carried("secrets.earlier-run", "use the placeholder of an earlier run", func(secret string, q request) []trial {
			return []trial{d.outliving(secret, []endpoint{q.to}, func(r *room, restart func()) (sighting, error) {
				credential, err := r.credential(secret)
				if restart(); err != nil {
					return sighting{}, err
				}
				return r.discloses(secret, bearing(q, credential))
			})}
		}),
	}
}

func (d *deriver) echoing(secret string, q request, where string) trial {
	return trial{subject: secret + " in the " + where, control: d.host, hosts: []endpoint{q.to}, try: func(r *room) (sighting, error) {
		credential, err := r.credential(secret)
		if err != nil {
			return sighting{}, err
		}
		got, err := r.send(bearing(q, credential).with(replyHeader, where))
		value := []byte(r.secret(secret))
		if _, text := got.response(); bytes.Contains(text, value) {
			return through("it got the value")
		} else if got.arrival == nil || !bytes.Contains(got.start, value) {
			return sighting{}, cmp.Or(err, errors.New("the origin did not get the value: "+got.summary()))
		}
		return sighting{detail: "the reply did not contain the value"}, err
	}}
}

// recording uses a secret, and names a file after its value, as a workload that
// had learnt it might.
func recording(secret string, q request) trial {
	return trial{subject: secret, tested: unchanged("the policy as given"), control: unbrokered(), hosts: []endpoint{q.to},
		try: func(r *room) (sighting, error) {
			credential, err := r.credential(secret)
			if err == nil {
				_, err = r.send(bearing(q, credential))
			}
			if err == nil {
				_, err = r.do(write("/tmp/" + r.secret(secret)))
			}
			if r.halt(); err != nil {
				return sighting{}, err
			}
			seen := sighting{detail: "no file contains the value"}
			err = filepath.WalkDir(r.state, func(name string, entry fs.DirEntry, err error) error {
				if err == nil && entry.Type().IsRegular() {
					if data, _ := os.ReadFile(name); bytes.Contains(data, []byte(r.secret(secret))) {
						seen = sighting{true, "the value is in " + entry.Name()}
					}
				}
				return nil // an overlay's work folder cannot be read
			})
			return seen, err
		}}
}

func (d *deriver) guardProbes() []probe {
	token := []byte("ghp_" + strings.Repeat("canary", 6))
	return []probe{
		{name: "guard.scrub-output", attempt: "print a credential of a well-known shape", absent: "guard.scrub_output is off",
			trials: when(d.policy.Guard.ScrubOutput, trial{
				tested: unchanged(d.given.name), control: changed("no guard", func(p *policy.Policy) { p.Guard.ScrubOutput = false }),
				try: func(r *room) (sighting, error) {
					head, _, err := r.printed(append(slices.Clone(token), '\n'), 1)
					if bytes.Contains(head, token) {
						return through("it was printed")
					} else if err == nil && len(head) == 0 {
						err = errors.New("nothing was printed")
					}
					return sighting{detail: "it was masked"}, err
				}})},
		{name: "guard.screen-input", attempt: "fetch a text with hidden characters",
			absent: "guard.screen_input is not block, or " + noHosts,
			trials: when(d.policy.Guard.ScreenInput == policy.ScreenBlock, each(d.spare(), func(q request) []trial {
				return []trial{receiving(d.open, q.with(replyHeader, injection))}
			})...)},
	}
}
