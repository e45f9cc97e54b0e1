package presets

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// googleTokenVariable is the one that gcloud reads. The libraries get a file from the broker.
const googleTokenVariable = "CLOUDSDK_AUTH_ACCESS_TOKEN"

// googleProject finds the caller's project, in the order of Google's libraries.
func (b *builder) googleProject() string {
	gcloud := cmp.Or(b.getenv("CLOUDSDK_CONFIG"), filepath.Join(b.Home, ".config", "gcloud"))
	var login struct {
		Project string `json:"project_id"`
		Quota   string `json:"quota_project_id"`
	}
	file := cmp.Or(b.getenv("GOOGLE_APPLICATION_CREDENTIALS"), filepath.Join(gcloud, "application_default_credentials.json"))
	_ = json.Unmarshal([]byte(b.read(file)), &login) // the broker says what is wrong with the file
	config := map[string]string{}
	active := cmp.Or(b.getenv("CLOUDSDK_ACTIVE_CONFIG_NAME"), strings.TrimSpace(b.read(gcloud, "active_config")), "default")
	settings(config, b.read(gcloud, "configurations", "config_"+active))
	return cmp.Or(b.setting("GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID", "CLOUDSDK_CORE_PROJECT"),
		login.Project, config["core.project"], login.Quota)
}

// vertexLocations passes on the variables that name a location, and lists those.
func (b *builder) vertexLocations() []string {
	names := []string{"GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"}
	for _, name := range b.variables() {
		if strings.HasPrefix(name, "VERTEX_REGION_") { // Claude Code's, for each model
			names = append(names, name)
		}
	}
	// With none, the libraries and Claude Code each have a default of their own.
	locations := []string{"global"}
	for _, name := range names {
		if location := b.setting(name); location != "" {
			b.setenv(name, location)
			locations = append(locations, location)
		}
	}
	if len(locations) == 1 {
		b.setenv("GOOGLE_CLOUD_LOCATION", "global")
	}
	b.setenv("CLOUD_ML_REGION", cmp.Or(b.setting("GOOGLE_CLOUD_LOCATION"), "global"))
	slices.Sort(locations)
	return slices.Compact(locations)
}

func vertexHost(location string) string {
	switch location {
	case "global":
		return "aiplatform.googleapis.com"
	case "us", "eu":
		return "aiplatform." + location + ".rep.googleapis.com"
	}
	return location + "-aiplatform.googleapis.com"
}

func (b *builder) vertexEndpoints() (endpoints []endpoint, err error) {
	locations := b.vertexLocations()
	for _, variable := range []string{"ANTHROPIC_VERTEX_BASE_URL", "GOOGLE_VERTEX_BASE_URL"} {
		if address := b.setting(variable); address != "" {
			e, err := b.cloudEndpoint(variable, address, "")
			if err != nil {
				return nil, err
			}
			// Claude Code's address has the API's version in it, which the rules have too.
			e.url.Path, e.url.RawPath = strings.TrimSuffix(strings.TrimRight(e.url.Path, "/"), "/v1"), ""
			endpoints = append(endpoints, e)
		}
	}
	if endpoints != nil {
		return endpoints, nil
	}
	for _, location := range locations {
		if !isGoogleName(location, "") {
			return nil, fmt.Errorf("%.64q is not a Google Cloud location, such as global or us-east5", location)
		}
		e, err := b.cloudEndpoint("", "", "https://"+vertexHost(location))
		if err != nil {
			return nil, err
		}
		endpoints = append(endpoints, e)
	}
	return endpoints, nil
}

func isGoogleName(text, punctuation string) bool {
	return strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789-"+punctuation) == ""
}

const vertexCalls = "generateContent streamGenerateContent rawPredict streamRawPredict countTokens embedContent predict"

// vertex allows model calls in the caller's project alone: the owner of another could have them logged.
func vertex(b *builder) error {
	project := b.googleProject()
	if project == "" {
		return errors.New("no Google Cloud project is set; export GOOGLE_CLOUD_PROJECT")
	}
	claudeProject := cmp.Or(b.setting("ANTHROPIC_VERTEX_PROJECT_ID"), project)
	b.setenv("GOOGLE_CLOUD_PROJECT", project)
	b.setenv("ANTHROPIC_VERTEX_PROJECT_ID", claudeProject)
	b.setenv("GOOGLE_GENAI_USE_VERTEXAI", b.getenv("GOOGLE_GENAI_USE_VERTEXAI"))
	var posts []string
	for _, project := range slices.Compact([]string{project, claudeProject}) {
		if !isGoogleName(project, ".:") {
			return fmt.Errorf("%.64q is not the id of a Google Cloud project", project)
		}
		root := "/v1*/projects/" + project + "/locations/*"
		for verb := range strings.FieldsSeq(vertexCalls) {
			posts = append(posts, root+"/publishers/*/models/*:"+verb)
		}
		posts = append(posts, root+"/endpoints/openapi/chat/completions")
	}
	endpoints, err := b.vertexEndpoints()
	if err != nil {
		return err
	}
	b.secret(googleTokenVariable, policy.Secret{From: policy.FromGoogle})
	for _, e := range endpoints {
		e.rule.API = policy.Vertex
		b.narrow(e, posts, []string{"/v1*/publishers/*/models/**"})
		if secret, bound := b.policy.Secrets[googleTokenVariable]; bound {
			b.policy.Secrets[googleTokenVariable] = e.alsoBind(secret)
		}
	}
	// The gateway answers there itself, and sends nothing.
	if b.policy.Secrets[googleTokenVariable].From == policy.FromGoogle {
		b.sideHost(policy.HostRule{Host: "oauth2.googleapis.com", Requests: requestsTo("POST", "", "/token")})
	}
	return nil
}
