survey <- data.frame(
  age = c(31L, NA, 45L),
  city = c("Gen\u00e8ve", NA, ""),
  answer = factor(c("yes", NA, "no"), levels = c("yes", "no")),
  voted = c(TRUE, NA, FALSE),
  day = as.Date(c("2020-01-02", NA, "1900-01-01"))
)
survey$trust <- structure(
  c(1, 2, 9),
  labels = c(Low = 1, High = 7, Refused = 9),
  class = c("haven_labelled", "vctrs_vctr", "double")
)
class(survey) <- c("tbl_df", "tbl", "data.frame")
shops <- data.frame(sales = c(1.5, 2), row.names = c("north", "south"))
shops$z <- scale(c(1, 3), scale = FALSE)
shops$wait <- as.difftime(c(2, 3), units = "days")
shops$q <- structure(c(1, 9), na_values = 9, class = c("haven_labelled_spss", "haven_labelled"))
notes <- table(c("not", "a data frame"))
saveRDS(survey, "survey.rds")
save(survey, shops, notes, file = "both.rda")
