-- README.md is index.ipynb moved up one directory, so its relative links need the prefix nbs/.
if not quarto.doc.is_format("gfm") then return {} end

local function make_root_relative(url)
  if url:match("^%a+:") or url:match("^#") or url:match("^index_files/") then return url end
  if url == "changelog.md" then return "CHANGELOG.md" end -- the site has a copy
  return url:match("^%.%./(.*)") or "nbs/" .. url
end

function Link(link)
  link.target = make_root_relative(link.target)
  return link
end

function Image(image)
  image.src = make_root_relative(image.src)
  return image
end

-- Keep the subtitle, which only the site's template prints.
function Pandoc(document)
  if document.meta.description then document.blocks:insert(1, pandoc.Para(document.meta.description)) end
  return document
end
