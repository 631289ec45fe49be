project:
  type: website
  output-dir: _docs
  resources: [fonts/LICENSE.txt]
  post-render: ../tools/search_index.py

lang: en-GB

website:
  title: penising_nb
  page-navigation: true
  navbar:
    background: primary
    search: true
  sidebar:
    style: floating
    collapse-level: 1

format:
  html:
    theme: [cosmo, theme.scss]
    from: markdown-smart # no typographic dashes or quotes, so that options can be copied
    include-after-body: accessibility.html
    html-math-method: mathml # the browser draws it, so no script is fetched
    highlight-style: github
    toc: true
    lightbox: true # a click enlarges an image
    grid:
      sidebar-width: 260px
      body-width: 1000px
      margin-width: 190px

filters: [readme.lua]

# tools/pages.py writes sidebar.yml from the directories and the notebooks' numbers.
metadata-files: [sidebar.yml]
