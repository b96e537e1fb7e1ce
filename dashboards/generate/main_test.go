package main

import (
	"bytes"
	"encoding/json"
	"image"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// saved is a dashboard as Grafana reads it from the committed file.
type saved struct {
	text       string
	UID        string
	Tags       []string
	Links      []struct{ Tags []string }
	Templating struct {
		List []struct{ Name, Query string }
	}
	Panels []struct {
		Title, Description string
		Datasource         struct{ UID string }
		GridPos            struct{ X, Y, W, H int }
		Targets            []struct{ RefID, Expr string }
		FieldConfig        struct {
			Defaults  struct{ Unit string }
			Overrides json.RawMessage
		}
	}
}

func (board saved) variables() (names []string) {
	for _, variable := range board.Templating.List {
		names = append(names, variable.Name)
	}
	return names
}

func load(t *testing.T) map[string]saved {
	t.Helper()
	all := map[string]saved{}
	for file := range boards {
		text, err := os.ReadFile(filepath.Join("..", file))
		if err != nil {
			t.Fatal(err)
		}
		board := saved{text: string(text)}
		if err := json.Unmarshal(text, &board); err != nil {
			t.Fatal(err)
		}
		all[file] = board
	}
	return all
}

func TestTheCommittedFilesAreCurrent(t *testing.T) {
	for file, board := range load(t) {
		if text, err := encode(boards[file]()); err != nil || !bytes.Equal(text, []byte(board.text)) {
			t.Errorf("%s is stale: run `make dashboards` (%v)", file, err)
		}
	}
}

func TestPanelsFitTheGridAndDoNotOverlap(t *testing.T) {
	for file, board := range load(t) {
		var taken []image.Rectangle
		for _, panel := range board.Panels {
			at := panel.GridPos
			area := image.Rect(at.X, at.Y, at.X+at.W, at.Y+at.H)
			if area.Empty() || area.Max.X > 24 || slices.ContainsFunc(taken, area.Overlaps) {
				t.Errorf("%s: %q is misplaced at %v", file, panel.Title, area)
			}
			taken = append(taken, area)
		}
	}
}

func TestEveryPanelIsDescribedAndFollowsTheVariables(t *testing.T) {
	for file, board := range load(t) {
		for _, panel := range board.Panels {
			if panel.Description == "" || panel.FieldConfig.Defaults.Unit == "" || len(panel.Targets) == 0 {
				t.Errorf("%s: %q lacks a description, a unit or a query", file, panel.Title)
			}
			ids := map[string]bool{}
			for _, target := range panel.Targets {
				if ids[target.RefID] || panel.Datasource.UID != "${datasource}" || !strings.Contains(target.Expr, "$job") {
					t.Errorf("%s: query %s of %q repeats an id or ignores a variable", file, target.RefID, panel.Title)
				}
				ids[target.RefID] = true
			}
		}
	}
}

func TestEveryVariableResolves(t *testing.T) {
	builtIn := []string{"__all", "__data", "__range", "__rate_interval", "__url_time_range"}
	use := regexp.MustCompile(`\$\{?([a-z_]+)`)
	check := func(where, text string, known []string) {
		for _, match := range use.FindAllStringSubmatch(text, -1) {
			if !slices.Contains(known, match[1]) && !slices.Contains(builtIn, match[1]) {
				t.Errorf("%s uses $%s, which is not defined there", where, match[1])
			}
		}
	}
	for file, board := range load(t) {
		check(file, board.text, board.variables())
		for index, variable := range board.Templating.List {
			check(file+": variable "+variable.Name, variable.Query, board.variables()[:index])
		}
	}
}

func TestEveryLinkResolves(t *testing.T) {
	all, byPath, links := load(t), map[string]saved{}, 0
	for _, board := range all {
		byPath["/d/"+board.UID] = board
	}
	address, field := regexp.MustCompile(`"url": ("[^"]*")`), regexp.MustCompile(`__data\.fields\.(\w+)`)
	for file, board := range all {
		for _, link := range board.Links {
			for other, target := range all {
				if !slices.Equal(link.Tags, target.Tags) {
					t.Errorf("the menu of %s misses %s", file, other)
				}
			}
		}
		for _, panel := range board.Panels {
			for _, match := range address.FindAllSubmatch(panel.FieldConfig.Overrides, -1) {
				links++
				var text string
				if err := json.Unmarshal(match[1], &text); err != nil {
					t.Fatal(err)
				}
				link, err := url.Parse(text)
				if err != nil {
					t.Fatal(err)
				}
				target, found := byPath[link.Path]
				if !found {
					t.Errorf("%s: %q links to %s, which is no dashboard", file, panel.Title, link.Path)
				}
				for key := range link.Query() {
					if name, sets := strings.CutPrefix(key, "var-"); sets && !slices.Contains(target.variables(), name) {
						t.Errorf("%s: %q sets %s, which %s lacks", file, panel.Title, name, link.Path)
					}
				}
				for _, label := range field.FindAllStringSubmatch(text, -1) {
					if !regexp.MustCompile(`by \([^)]*\b` + label[1] + `\b`).MatchString(panel.Targets[0].Expr) {
						t.Errorf("%s: %q links by %s, which its rows lack", file, panel.Title, label[1])
					}
				}
			}
		}
	}
	if links == 0 {
		t.Error("no table leads to the Cluster dashboard")
	}
}
