package lint

import (
	"net/url"
	"path/filepath"
	"slices"
	"strings"
)

// SARIF is a log in the Static Analysis Results Interchange Format 2.1.0, as code scanning reads it.
type SARIF struct {
	Schema  string     `json:"$schema"`
	Version string     `json:"version"`
	Runs    []sarifRun `json:"runs"`
}

type sarifRun struct {
	Tool struct {
		Driver struct {
			Name    string      `json:"name"`
			Version string      `json:"version"`
			Rules   []sarifRule `json:"rules"`
		} `json:"driver"`
	} `json:"tool"`
	Results []sarifResult `json:"results"`
}

type sarifRule struct {
	ID               Rule      `json:"id"`
	ShortDescription sarifText `json:"shortDescription"`
}

type sarifText struct {
	Text string `json:"text"`
}

type sarifResult struct {
	RuleID    Rule            `json:"ruleId"`
	RuleIndex int             `json:"ruleIndex"`
	Level     Severity        `json:"level"`
	Message   sarifText       `json:"message"`
	Locations []sarifLocation `json:"locations"`
}

type sarifLocation struct {
	Physical struct {
		Artifact struct {
			URI string `json:"uri"`
		} `json:"artifactLocation"`
		Region struct {
			StartLine int `json:"startLine"`
		} `json:"region,omitzero"`
	} `json:"physicalLocation"`
}

// SARIF returns the findings, without the notes, as reported by this version of the plugin.
func (r Report) SARIF(version string) SARIF {
	run, rules := sarifRun{Results: []sarifResult{}}, Rules()
	driver := &run.Tool.Driver
	driver.Name, driver.Version = "kubectl-postlude", version
	for _, rule := range rules {
		driver.Rules = append(driver.Rules, sarifRule{rule, sarifText{rule.Summary()}})
	}
	for _, f := range r.Findings {
		var location sarifLocation
		location.Physical.Artifact.URI, location.Physical.Region.StartLine = fileURI(f.File), f.Line
		run.Results = append(run.Results, sarifResult{
			RuleID: f.Rule, RuleIndex: slices.Index(rules, f.Rule), Level: f.Severity,
			Message: sarifText{f.Message + " " + f.Remedy}, Locations: []sarifLocation{location},
		})
	}
	return SARIF{Schema: "https://json.schemastore.org/sarif-2.1.0.json", Version: "2.1.0", Runs: []sarifRun{run}}
}

func fileURI(file string) string {
	uri := url.URL{Path: filepath.ToSlash(filepath.Clean(file))}
	if filepath.IsAbs(file) {
		uri.Scheme, uri.Path = "file", "/"+strings.TrimPrefix(uri.Path, "/")
	}
	return uri.String()
}
