package why

import (
	"errors"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/imagename"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// engine explains a search for Docker's socket in a sandbox that has no engine.
func (x *Explainer) engine() Remedy {
	r := Remedy{
		Policy: "use: [docker]\n", Flags: []string{"--use", "docker"},
		Advice: "The sandbox then has a Docker engine of its own. It never gets the host's.",
	}
	trial := x.policy.Clone()
	if trial.Docker.Engine = true; trial.Isolation != policy.GVisor {
		trial.Isolation, trial.Emulate = policy.GVisor, false
		r.Policy, r.Flags = "isolation: gvisor\n"+r.Policy, append([]string{"--isolation", "gvisor"}, r.Flags...)
	}
	if fault, ok := errors.AsType[*policy.Error](trial.Validate()); ok {
		r.Advice += " But " + fault.Key + " is in the way: " + fault.Message + "."
	}
	return r
}

func (x *Explainer) pull(e audit.Event) Remedy {
	ref, err := imagename.ParseReference(e.Target)
	for _, d := range x.Denials {
		if err == nil && d.Kind == audit.DNSQuery && d.Rule == policy.DefaultRule && d.Target == ref.Repository.Host {
			d.Remedy = Remedy{Advice: "The docker command looks up a registry's name, and does without an answer. See its image below."}
		}
	}
	switch {
	case e.Op == "push":
		return Remedy{Advice: "No rule lets a sandbox push an image. Have it `docker save` one into the project, and push that."}
	case err != nil:
		return noRule
	case e.Rule == "network.rate":
		return Remedy{Advice: "Each download counts as one request, so raise network.rate."}
	}
	r := Remedy{Advice: "`glassroom image pull " + ref.String() + "` stores it, and every sandbox with Docker has it at once."}
	if repository := ref.Repository.String(); e.Rule == "docker.registries" && x.policy.Level != policy.Strict {
		r.Policy = adding(func(p *policy.Policy) { p.Docker.Registries = []string{repository} })
		r.Flags = []string{"--use", "docker:" + repository}
	}
	return r
}
