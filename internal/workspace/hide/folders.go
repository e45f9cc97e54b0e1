package hide

import (
	"slices"
	"strings"
)

// folders are made to contain credentials, wherever they are.
var folders = []string{".ssh", ".gnupg", ".aws", ".kube", ".password-store"}

// HomePlaces are the files and folders of a home folder that are known to contain credentials.
var HomePlaces = slices.Concat(folders, []string{
	".azure", ".docker", ".oci", ".pki", ".mozilla", ".m2", ".terraform.d/credentials.tfrc.json", ".vault-token",
	".netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass", ".cargo/credentials.toml", ".gem/credentials",
	".gradle/gradle.properties",
	".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json", ".cache/huggingface/token",
	".config/gcloud", ".config/gh", ".config/git", ".config/rclone", ".config/sops", ".config/google-chrome", ".config/chromium",
	".local/share/keyrings",
})

// FolderAround returns the credentials folder that an absolute path is or lies in, going by names alone.
func FolderAround(path string) (folder string, found bool) {
	for _, name := range folders {
		if above, _, found := strings.Cut(path+"/", "/"+name+"/"); found {
			return above + "/" + name, true
		}
	}
	return "", false
}
