package glassroom_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	markdownFence   = regexp.MustCompile("(?ms)^ *```.*?^ *```$")
	markdownCode    = regexp.MustCompile("`[^`\n]*`")
	markdownLink    = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	markdownHeading = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInAnchor     = regexp.MustCompile(`[^\pL\pN _-]`)
)

// markdownPage is what a Markdown file links to, and the anchors that it has.
type markdownPage struct{ links, anchors []string }

func readMarkdown(t *testing.T, name string) markdownPage {
	t.Helper()
	content, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	var page markdownPage
	prose := markdownFence.ReplaceAllString(string(content), "")
	for _, link := range markdownLink.FindAllStringSubmatch(markdownCode.ReplaceAllString(prose, ""), -1) {
		page.links = append(page.links, link[1])
	}
	// Anchors are made as on GitHub, which numbers a heading's repeats.
	repeats := map[string]int{}
	for _, heading := range markdownHeading.FindAllStringSubmatch(prose, -1) {
		text := strings.ToLower(markdownLink.ReplaceAllString(heading[1], ""))
		anchor := strings.ReplaceAll(notInAnchor.ReplaceAllString(text, ""), " ", "-")
		earlier := repeats[anchor]
		repeats[anchor]++
		if earlier > 0 {
			anchor = fmt.Sprintf("%s-%d", anchor, earlier)
		}
		page.anchors = append(page.anchors, anchor)
	}
	return page
}

func TestDocsIndexListsEveryPage(t *testing.T) {
	pages, err := filepath.Glob("docs/*.md")
	if err != nil || len(pages) < 2 {
		t.Fatalf("found the pages %q: %v", pages, err)
	}
	index := readMarkdown(t, "docs/README.md")
	for _, page := range pages {
		if name := filepath.Base(page); name != "README.md" && !slices.Contains(index.links, name) {
			t.Errorf("docs/README.md does not list %s", name)
		}
	}
}

func TestDocsLinksResolve(t *testing.T) {
	pages := map[string]markdownPage{}
	err := filepath.WalkDir(".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		// These have others' files, or copies of ours.
		if slices.Contains([]string{".git", ".tools", "bin", "dist", "node_modules", "vendor"}, entry.Name()) && entry.IsDir() {
			return fs.SkipDir
		}
		if filepath.Ext(name) == ".md" {
			pages[name] = readMarkdown(t, name)
		}
		return nil
	})
	if err != nil || len(pages["README.md"].links) == 0 {
		t.Fatalf("found no link in README.md: %v", err)
	}
	for name, page := range pages {
		for _, link := range page.links {
			if strings.Contains(link, "://") {
				continue
			}
			file, anchor, _ := strings.Cut(link, "#")
			target := name
			if file != "" {
				target = filepath.Join(filepath.Dir(name), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s, which does not exist", name, link)
			} else if linked, ok := pages[target]; ok && anchor != "" && !slices.Contains(linked.anchors, anchor) {
				t.Errorf("%s links to %s, but that page has no such heading", name, link)
			}
		}
	}
}
