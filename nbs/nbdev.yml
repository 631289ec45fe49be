project:
  output-dir: _docs

website:
  title: "penising_nb"
  site-url: "/"
  description: "Learn the graph of an Ising model from binary data"
  repo-branch: main
  repo-url: ""

format-links:
  - html
  - format: commonmark
    text: Markdown
