package e2b

import (
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
)

// daemonVersion is the version of E2B's daemon whose features ours has. Clients choose by it.
const daemonVersion = "0.6.4"

type identity struct {
	SandboxID   string `json:"sandboxID"`
	TemplateID  string `json:"templateID"`
	Alias       string `json:"alias"`
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
}

type access struct {
	Domain       string `json:"domain"`
	AccessToken  string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken"`
}

// handle is what a client needs to talk to a sandbox.
type handle struct {
	identity
	access
}

type listed struct {
	identity
	State      string            `json:"state"`
	StartedAt  time.Time         `json:"startedAt"`
	EndAt      time.Time         `json:"endAt"`
	CPUCount   int               `json:"cpuCount"`
	MemoryMB   int64             `json:"memoryMB"`
	DiskSizeMB int64             `json:"diskSizeMB"`
	Metadata   map[string]string `json:"metadata,omitempty"`
	Mounts     []mount           `json:"volumeMounts,omitempty"`
}

type mount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

type detail struct {
	listed
	access
	Internet  *bool     `json:"allowInternetAccess"`
	Network   network   `json:"network"`
	Lifecycle lifecycle `json:"lifecycle"`
}

type lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

func identityOf(info fleet.Info) identity {
	return identity{SandboxID: info.ID, TemplateID: info.TemplateID, Alias: aliasOf(info), ClientID: "glassroom", EnvdVersion: daemonVersion}
}

// aliasOf is the name of the template or the snapshot that a sandbox came from.
func aliasOf(info fleet.Info) string {
	if info.TemplateID == info.Template.ID {
		return info.Template.Name
	}
	return info.TemplateID
}

func (s *Server) handleOf(info fleet.Info) handle {
	return handle{identityOf(info), access{Domain: s.config.Domain, AccessToken: info.AccessToken, TrafficToken: info.TrafficToken}}
}

func stateOf(info fleet.Info) string {
	if info.Paused {
		return "paused"
	}
	return "running"
}

func listedOf(info fleet.Info) listed {
	var mounts []mount
	for _, m := range info.Mounts {
		mounts = append(mounts, mount{m.Name, m.Path})
	}
	return listed{
		Mounts: mounts, identity: identityOf(info), State: stateOf(info), StartedAt: info.Started, EndAt: info.End,
		CPUCount: info.Size.CPUs, MemoryMB: info.Size.Memory >> 20, DiskSizeMB: info.Size.Disk >> 20, Metadata: info.Metadata,
	}
}

func (s *Server) detailOf(info fleet.Info) detail {
	d := detail{
		listed: listedOf(info), access: s.handleOf(info).access, Internet: info.Internet,
		Network: network{
			egressOptions: egressOptions{Options: info.Egress}, AllowPublicTraffic: new(!info.Private),
			MaskRequestHost: info.MaskHost, HTTPSPorts: info.HTTPSPorts,
		},
		Lifecycle: lifecycle{OnTimeout: "kill", AutoResume: info.AutoResume},
	}
	if info.AutoPause {
		d.Lifecycle.OnTimeout = "pause"
	}
	return d
}
